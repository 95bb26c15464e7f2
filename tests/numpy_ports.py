"""A small gated model and its port, in NumPy, with what hooks would dump of each."""

import numpy as np

BATCH, TOKENS, WIDTH, WIDE, VOCABULARY = 2, 6, 24, 40, 50


def weights(layers=4, seed=0):
    random = np.random.default_rng(seed)

    def matrix(*shape):
        return (random.standard_normal(shape) / np.sqrt(shape[-1])).astype("float32")

    found = {"embed.weight": matrix(VOCABULARY, WIDTH)}
    for n in range(layers):
        shapes = {"mix": (WIDTH, WIDTH), "gate": (WIDE, WIDTH), "up": (WIDE, WIDTH), "down": (WIDTH, WIDE)}
        found |= {f"layers.{n}.{name}.weight": matrix(*shape) for name, shape in shapes.items()}
        found[f"layers.{n}.norm.weight"] = 1 + matrix(WIDTH)
    return found | {"head.weight": matrix(VOCABULARY, WIDTH)}


def converted(found):
    """Other names, [in, out] matrices, and gate and up in one."""
    result = {"table/embedding": found["embed.weight"], "final/kernel": found["head.weight"].T}
    for n in range(len(found) // 5):
        mix, gate, up, down, norm = (
            found[f"layers.{n}.{it}.weight"] for it in ("mix", "gate", "up", "down", "norm")
        )
        parts = {
            "a/kernel": mix.T,
            "b/kernel": np.concatenate([gate, up]).T,
            "c/kernel": down.T,
            "ln/scale": norm,
        }
        result |= {f"block_{n}/{name}": values for name, values in parts.items()}
    return result


def _norm(x, weight):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True)) * weight


def _silu(x):
    return x / (1 + np.exp(-x))


def _tokens():
    return np.random.default_rng(1).permutation(VOCABULARY)[: BATCH * TOKENS].reshape(BATCH, TOKENS)


def reference(layers=4):
    w, seen = weights(layers), {}
    x = seen["embed"] = w["embed.weight"][_tokens()]
    for n in range(layers):
        at = f"layers.{n}"
        h = seen[f"{at}.norm"] = _norm(x, w[f"{at}.norm.weight"])
        h = seen[f"{at}.mix"] = h @ w[f"{at}.mix.weight"].T
        gate = seen[f"{at}.mlp.gate"] = h @ w[f"{at}.gate.weight"].T
        gate = seen[f"{at}.mlp.act"] = _silu(gate)
        up = seen[f"{at}.mlp.up"] = h @ w[f"{at}.up.weight"].T
        h = seen[f"{at}.mlp.down"] = seen[f"{at}.mlp"] = (gate * up) @ w[f"{at}.down.weight"].T
        x = seen[at] = x + h
    seen["head"] = x @ w["head.weight"].T
    return seen


def port(layers=4, dtype="float32", **faults):
    """Flat tokens, fused gate and up, and (hidden, residual). A fault is `name={layers: function}`."""
    w, seen = converted(weights(layers)), {}

    def keep(name, n, values):
        for chosen, change in faults.get(name, {}).items():
            values = change(values) if n in chosen else values
        key = name if n is None else f"block_{n}/{name}"
        seen[key] = values.astype(dtype)
        return seen[key].astype("float32")

    x = keep("table", None, w["table/embedding"][_tokens().ravel()])
    for n in range(layers):
        h = keep("ln", n, _norm(x, w[f"block_{n}/ln/scale"]))
        h = keep("a", n, h @ w[f"block_{n}/a/kernel"])
        h = keep("b", n, h @ w[f"block_{n}/b/kernel"])
        h = keep("glu", n, _silu(h[:, :WIDE]) * h[:, WIDE:])
        h = keep("c", n, h @ w[f"block_{n}/c/kernel"])
        seen[f"block_{n}/0"], seen[f"block_{n}/1"] = h.astype(dtype), x.astype(dtype)
        x = x + h
    keep("final", None, x @ w["final/kernel"])
    return seen
