"""Run by an installed copy of gpukern, with the checkout as its argument: is the copy whole?"""

import sys
from pathlib import Path

import gpukern
from gpukern.backends.cuda.source import FOLDER

checkout, package = Path(sys.argv[1]), Path(gpukern.__file__).parent
assert checkout not in package.parents, f"imported the checkout, {package}"
assert (package / "py.typed").is_file(), "py.typed is missing"
assert package.resolve() in FOLDER.resolve().parents, f"the CUDA backend looks for its sources in {FOLDER}"

sources = sorted((checkout / "kernels_cuda").glob("*.cu*"))
assert sources, "the checkout has no CUDA sources"
for source in sources:
    shipped = FOLDER / source.name
    assert shipped.read_bytes() == source.read_bytes(), f"{shipped} differs from the checkout's"
print(f"{len(sources)} CUDA sources in {FOLDER}")
