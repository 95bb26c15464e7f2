"""Writes sample_dumps/home_made: a NumPy classifier, and a port that saves each tensor in another way."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FOLDER = Path(__file__).parent.parent / "sample_dumps" / "home_made"


def classify(eps: float) -> dict[str, NDArray[np.float32]]:
    chance = np.random.default_rng(0)
    x, first, second = (chance.normal(size=shape).astype("f4") for shape in ((1, 8, 16), (16, 24), (24, 10)))
    hidden = x @ first / 8
    normed = (hidden - hidden.mean(-1, keepdims=True)) / np.sqrt(hidden.var(-1, keepdims=True) + eps)
    return {"0_input": x, "1_hidden": hidden, "2_normed": normed, "3_logits": normed @ second / 4}


def main() -> None:
    golden, test = FOLDER / "golden", FOLDER / "test"
    for folder in (golden, test):
        folder.mkdir(parents=True, exist_ok=True)
    for name, values in classify(1e-5).items():
        np.save(golden / name, values)
    port = classify(1e-2)
    port["0_input"].tofile(test / "0_input.bin")
    np.savetxt(test / "1_hidden.txt", port["1_hidden"].ravel(), "%.4f")
    np.savetxt(test / "2_normed.csv", port["2_normed"][0], "%.6g", ",")
    (test / "3_logits.json").write_text(json.dumps(port["3_logits"].tolist()) + "\n")


if __name__ == "__main__":
    main()
