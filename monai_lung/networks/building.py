"""A network from a bundle's `network_def`. MONAI's parser would run any code that a stranger had put there."""

import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from pydoc import ErrorDuringImport, locate
from typing import Any

from monai.bundle import ComponentLocator
from torch import nn

from monai_lung.errors import InputError

# Elsewhere these packages have modules that fetch and run code, such as a perceptual loss.
NETWORKS_OF = {"monai": "monai.networks.", "torch": "torch.nn."}


def build_network(definition: Mapping[str, Any]) -> nn.Module:
    """Call the torch Module class that "_target_" names, with the other entries as its plain arguments."""
    arguments = {key: value for key, value in definition.items() if key not in ("_target_", "_desc_")}
    for found in _not_plain(arguments):
        raise InputError(f"network_def may hold only a network's class and plain values, but has {found!r}.")
    network_class = _network_class(definition.get("_target_"))
    try:
        return network_class(**arguments)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"network_def does not suit {network_class.__name__}: {error}") from error


def build_bundles_network(definition: Mapping[str, Any], bundle: Path) -> nn.Module:
    """For weights that are about to be loaded: it fetches no others, and imports no code that came with the bundle."""
    for target in (definition.get("_target_"), definition.get("target")):  # the second is that of `AnySize`
        if isinstance(target, str) and _comes_with(target.partition(".")[0], bundle.resolve()):
            raise InputError(f"{target} is code inside {bundle}, which is never run. Install it if you trust it.")
    return build_network({key: None if key.startswith("pretrained") else value for key, value in definition.items()})


def _not_plain(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from (key for key in value if key.startswith("_") or key == "imports")
        value = list(value.values())
    if isinstance(value, list | tuple):
        yield from (found for part in value for found in _not_plain(part))
    elif not isinstance(value, str | int | float | None) or str(value).startswith(("$", "@", "%")):
        yield value


def _network_class(target: Any) -> type[nn.Module]:
    path, found = str(target), None
    if "." not in path and (modules := ComponentLocator().get_component_module_name(path)):
        path = f"{modules if isinstance(modules, str) else modules[0]}.{path}"
    package, *_ = parts = path.split(".")
    # Importing a module runs it, so what cannot hold a network is not imported.
    is_plausible = all(part.isidentifier() and not part.startswith("__") for part in parts)
    if is_plausible and package not in sys.stdlib_module_names and path.startswith(NETWORKS_OF.get(package, "")):
        try:
            found = locate(path)
        except ErrorDuringImport as error:
            raise InputError(f"The network {target} cannot be imported: {error}") from error
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f'The "_target_" of network_def must be an installed torch network class, not {target!r}.')
    return found


def _comes_with(package: str, bundle: Path) -> bool:
    """Python finds such code when it is started in the bundle's folder or above it."""
    if not package.isidentifier() or package.startswith("__") or not (spec := find_spec(package)):
        return False
    if spec.origin:
        return spec.has_location and Path(spec.origin).resolve().is_relative_to(bundle)
    folders = [Path(folder).resolve() for folder in spec.submodule_search_locations or ()]
    return any(folder.is_relative_to(bundle) or bundle.is_relative_to(folder) for folder in folders)
