"""Finds the models of a script from the modules that it calls, and chooses the one to record."""

import gc
import sys
from collections import Counter
from traceback import walk_stack
from weakref import ref

from torch import nn

from probe_tui.recording.modules import bare_model, class_name
from probe_tui.recording.script.options import ModelChoice


class Models:
    def __init__(self, choice: ModelChoice | None) -> None:
        self._choice = choice
        self._homes: dict[int, tuple[ref[nn.Module], ref[nn.Module]]] = {}  # by id: a module and its model
        self._loose: set[type] = set()  # classes without weights that no model held, as a loss's
        self._counts: Counter[str] = Counter()
        self._named: ref[nn.Module] | None = None
        self.names: dict[int, str] = {}  # of the models that were called, by id, as `--model` takes them

    def model_of(self, called: nn.Module) -> nn.Module | None:
        """The model of a module that is called at top level. A loss has none."""
        module, model = self._homes.get(id(called), (None, None))
        if module is not None and model is not None and module() is called and model() is not None:
            return model()
        has_weights = next(called.parameters(), None) is not None
        if not has_weights and type(called) in self._loose:
            return None
        holders = _holders(bare_model(called))
        found = _whole_model(holders)
        if next(found.parameters(), None) is None and not (self._choice and self._is_asked(found)):
            self._loose.add(type(called))
            return None
        self._add(found, holders)
        self._homes[id(called)] = ref(called), ref(found)
        return found

    def model_with(self, weights: set[int]) -> nn.Module | None:
        """The model of an optimizer's weights, for a script that calls no module where we can see it."""
        holders = [module for module in _live_modules() if _count(module, weights)]
        best = max(
            holders, key=lambda it: (_count(it, weights), -_size(it), len(list(it.modules()))), default=None
        )
        return None if best is None else self.model_of(best)

    def preferred(self, current: nn.Module | None, other: nn.Module, weights: set[int]) -> nn.Module | None:
        """The one that `--model` names. Otherwise one that is trained comes first, and then the larger."""
        if self._choice is not None:
            return None if self._named is None else self._named()
        if current is None:
            return other
        return max(current, other, key=lambda model: (_count(model, weights) > 0, _size(model)))

    def _is_asked(self, module: nn.Module) -> bool:
        return self._choice is not None and self._choice.class_name == class_name(module)

    def _add(self, model: nn.Module, holders: list[nn.Module]) -> None:
        if id(model) in self.names and self._homes[id(model)][0]() is model:
            return
        self._homes |= {id(module): (ref(module), ref(model)) for module in model.modules()}
        # `--model` can also name a part of a model, or a module around it that is never called.
        parts = [it for it in (*holders, *model.modules()) if it is not model and self._is_asked(it)]
        for module in {id(module): module for module in (model, *parts)}.values():
            self._counts[class_name(module)] += 1
            choice = ModelChoice(class_name(module), self._counts[class_name(module)])
            self.names[id(module)] = str(choice)
            if choice == self._choice:
                self._named = ref(module)


def _live_modules() -> list[nn.Module]:
    """A module does not know its parent. `isinstance` would wake the lazy proxies among all objects."""
    found = (item for item in gc.get_objects() if issubclass(type(item), nn.Module))
    return [module for module in found if "_modules" in vars(module)]


def _holders(module: nn.Module) -> list[nn.Module]:
    """The module, and then those around it, from the inside out."""
    parents: dict[int, list[nn.Module]] = {}
    for parent in _live_modules():
        for child in parent._modules.values():
            parents.setdefault(id(child), []).append(parent)
    found, seen = [module], {id(module)}
    for inner in found:
        new = {id(parent): parent for parent in parents.get(id(inner), ()) if id(parent) not in seen}
        seen.update(new)
        found += new.values()
    return [holder for holder in found if bare_model(holder) is holder]


def _whole_model(holders: list[nn.Module]) -> nn.Module:
    """The outermost whose method is running, as in `model.forward(x)`, unless there is more to train.

    A module that holds the model and only frozen copies, such as its moving average, is not the model.
    """
    frames = (frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code.co_varnames[:1] == ("self",))
    running = {id(frame.f_locals.get("self")) for frame in frames}
    start = max((index for index, holder in enumerate(holders) if id(holder) in running), default=0)
    is_training = any(weight.requires_grad for holder in holders for weight in holder.parameters())
    return max(
        holders[start:], key=lambda it: sum(w.requires_grad or not is_training for w in it.parameters())
    )


def _count(model: nn.Module, weights: set[int]) -> int:
    return sum(id(weight) in weights for weight in model.parameters())


def _size(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters() if not nn.parameter.is_lazy(weight))
