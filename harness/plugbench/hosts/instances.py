"""Makes the instance of an op or a reference that was given as a class."""

import contextlib
import copy
import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plugbench.core import array_library, arrays, functions
from plugbench.core.errors import UsageError
from plugbench.core.ops import Arguments, Function

_Tensors = Mapping[str, Any]
_KEPT = 4
_latest: dict[object, tuple[Any, ...]] = {}
"""Instances, each with the objects whose ids are in its key."""


def seeded(make: Callable[[], Any]) -> Any:
    """What it makes with torch's random numbers is the same in every process."""
    if not (torch := sys.modules.get("torch")):
        return make()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return make()


def build(cls: Callable[..., Any], kwargs: Mapping[str, Any] = {}, weights_from: Any = None) -> Any:
    """Raises UsageError."""
    name = getattr(cls, "__name__", "The class")
    try:
        with contextlib.suppress(ValueError):  # a native class has no signature
            inspect.signature(cls).bind(**kwargs)
    except TypeError as error:
        raise UsageError(f"{name} cannot be made: {error}. Give that with --field.") from error
    found = seeded(functools.partial(cls, **kwargs))
    if not callable(found):
        raise UsageError(f"An instance of {name} cannot be called. Give it a __call__ method.")
    if array_library.is_torch_module(found):
        found.eval()
        if array_library.is_torch_module(weights_from):
            found.train(weights_from.training)
            _copy_weights(found, weights_from)
        for part in found.modules():  # with dropout, no result would repeat
            part.training &= not re.search("Dropout|Attention|RNN|LSTM|GRU", type(part).__name__)
    return found


def _copy_weights(module: Any, source: Any) -> None:
    """A buffer that the reference lacks stays as it is."""
    state, buffers = source.state_dict(), dict(module.named_buffers())
    ours, theirs = (dict(one.named_parameters()) for one in (module, source))
    if (weights := _matched(ours, theirs, state)) is None:
        own, other = ({name: list(one.shape) for name, one in s.items()} for s in (ours, theirs))
        raise UsageError(
            f"The op's weights are {own!s:.200}, and the reference's {other!s:.200}. To be copied, "
            "they need the same shapes, and the same names or order."
        )
    found = _matched(buffers, dict(source.named_buffers()) if weights else state, state)
    found = found or _matched({n: buffers[n] for n in buffers if n in state}, {}, state)
    module.load_state_dict(weights | (found or {}), strict=False)


def _matched(ours: _Tensors, theirs: _Tensors, named: _Tensors) -> dict[str, Any] | None:
    """By name; or else by value, where one seed has given both the same; or else in order."""
    left, alike = dict(theirs), []
    for own in ours.values():
        name = next((name for name, one in left.items() if own.equal(one.to(own))), "")
        alike.append(left.pop(name, None))
    for values in ([named.get(name) for name in ours], alike, list(theirs.values())):
        if [getattr(one, "shape", None) for one in values] == [one.shape for one in ours.values()]:
            return dict(zip(ours, values, strict=True))
    return None


def ready(
    function: Any,
    arguments: Arguments,
    keywords: Mapping[str, Any],
    inputs: Sequence[Any],
    weights_from: Function | Callable[..., Any] | None = None,
) -> tuple[Any, dict[str, Any]]:
    """What to call on these inputs, and the keywords that no constructor has taken."""
    own = inspect.unwrap(function)
    is_ours = array_library.is_torch_module(own) and arguments.fits_weights
    if not (is_ours or functions.is_class(function)):
        return function, dict(keywords)
    own, source = own if is_ours else function, weights_from and functions.resolved(weights_from)
    used = {**_for_constructor(own, keywords), **_for_constructor(source, keywords)}
    kinds = [(one.device, one.dtype) for one in inputs if arrays.is_torch(one)]
    told = {
        name: hash(arrays.to_numpy(one, name).tobytes()) if arrays.is_array(one) else one
        for name, one in used.items()
    }
    if (key := repr((id(own), id(source), told, arguments.weights, kinds))) not in _latest:
        if len(_latest) == _KEPT:
            del _latest[next(iter(_latest))]
        made = _made(own, keywords, source and _made(source, keywords, None))
        _latest[key] = _fitted(made, arguments, inputs), own, source
    taken = _for_constructor(own, keywords)
    return _latest[key][0], {name: one for name, one in keywords.items() if name not in taken}


def _for_constructor(function: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    names = functions.constructor_names(function)
    return {name: value for name, value in keywords.items() if name in names}


def _made(given: Any, keywords: Mapping[str, Any], weights_from: Any) -> Any:
    maker = given if functions.is_class(given) else functools.partial(_copied, given)
    return build(maker, _for_constructor(given, keywords), weights_from=weights_from)


def _copied(module: Any) -> Any:
    """It shares the Python modules that it holds, such as a compiled extension."""
    held = (one for part in module.modules() for one in vars(part).values())
    try:
        return copy.deepcopy(module, {id(one): one for one in held if inspect.ismodule(one)})
    except Exception as error:
        raise UsageError(f"A torch module cannot be copied ({error}). Give its class.") from error


def _fitted(module: Any, arguments: Arguments, inputs: Sequence[Any]) -> Any:
    """Weights are rounded to the op's type, also where a reference then computes in a wider one."""
    if not array_library.is_torch_module(module):
        return module
    if not arrays.is_torch(inputs[0]):
        raise TypeError("a torch module takes torch tensors")
    torch = sys.modules["torch"]
    if arguments.weights:
        wide = next(x.dtype for x in inputs if x.is_floating_point() and x.element_size() > 1)
        module.to(getattr(torch, arguments.weights.numpy.name)).to(wide)
    return torch.no_grad()(module.to(inputs[0].device))


def shaken(module: Any, step: float, seed: int) -> Callable[..., Any]:
    """A torch module with each weight moved up or down by about that share, as rounding would."""
    torch, weights = sys.modules["torch"], dict[str, Any]()
    for name, own in module.named_parameters():
        random = torch.Generator(own.device).manual_seed(seed + len(weights))
        shares = torch.rand(own.shape, generator=random, device=own.device) - 0.5
        weights[name] = own.detach() + (own.detach() * (shares + 0.75 * shares.sign()) * step).to(
            own
        )
    call = torch.no_grad()(torch.func.functional_call)
    return lambda *args, **kwargs: call(module, weights, args, kwargs)
