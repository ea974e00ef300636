"""Installing the package, living beside other libraries, and the manual."""

import os
import re
import subprocess
import sys
import tarfile

import pytest

import tenon


def test_pip_installs_a_wheel_that_needs_nothing_else(root, tmp_path):
    """TENON_BUILD lets pip use the objects that are built already."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-index", "--no-build-isolation", "-w", tmp_path, root], check=True)
    (wheel,) = tmp_path.glob(f"tenon-{tenon.__version__}-cp311-abi3-linux_*.whl")
    subprocess.run([*pip, "install", "--no-index", "--target", tmp_path / "site", wheel], check=True)
    assert {"py.typed", "_native.pyi"} <= set(os.listdir(tmp_path / "site/tenon"))
    assert all((tmp_path / "site/tenon" / name).is_file() for name in ("recipes.lua", "torch/__init__.py"))
    code = "import tenon; print(tenon.__file__, tenon.VM().ops.aten.add(b'12', 1).tolist())"
    output = subprocess.check_output([sys.executable, "-ES", "-c", code], cwd=tmp_path / "site", text=True)
    assert output == f"{tmp_path}/site/tenon/__init__.py [50, 51]\n"


def test_the_sdist_has_what_make_needs(root, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path], cwd=root, check=True)
    with tarfile.open(tmp_path / f"tenon-{tenon.__version__}.tar.gz") as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    files = [path for folder in ("src", "lua", "ops", "tools") for path in (root / folder).rglob("*.*")]
    assert {"Makefile", *(str(path.relative_to(root)) for path in files if path.suffix != ".pyc")} <= names
    assert not any(name.startswith("build/") for name in names)


def test_importing_it_imports_no_framework(python):
    code = "import sys, tenon; tenon.VM().ops.aten.add(b'1', 1).item(); print(*sys.modules)"
    assert not {"numpy", "torch", "jax", "tensorflow"} & set(python(code).split())


def test_it_exports_only_its_own_names():
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", tenon._native.__file__], text=True).split()
    assert {name for name in symbols if not name.startswith("tenon_")} == {"PyInit__native", "luaopen_tenon"}


@pytest.mark.parametrize("modules", ["tenon, numpy, torch", "torch, numpy, tenon"])
def test_each_library_keeps_its_own_blas(python, modules):
    code = f"""
        import {modules}
        threads, x = torch.get_num_threads(), numpy.random.default_rng(0).normal(size=(300, 300))
        for _ in range(2):
            for result, inverse in [
                (x @ x, numpy.linalg.inv(x)),
                (torch.tensor(x) @ torch.tensor(x), torch.linalg.inv(torch.tensor(x))),
                (tenon.VM().ops.aten.matmul(x, x), tenon.VM().ops.aten.linalg_inv(x)),
            ]:
                assert numpy.allclose(numpy.asarray(inverse) @ numpy.asarray(result), x)
        assert torch.get_num_threads() == threads
    """
    python(code)


def test_the_manual_prints_what_it_says(root, python):
    code = "".join(re.findall(r"```python\n(.*?)```", (root / "docs/python.md").read_text(), re.DOTALL))
    assert python(code, cwd=root).splitlines() == re.findall(r"# -> (.*)", code) != []
