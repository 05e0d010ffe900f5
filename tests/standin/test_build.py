from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwatch.standin import BuildError, MissingHeaders, build_library
from stepwatch.standin.toolkit import find_toolkit
from tests.support.standin import standin_environment


@pytest.fixture
def cache(folder, monkeypatch):
    standin_environment(folder)  # skips where nothing can be built
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "stepwatch/standin"


def test_builders_that_start_together_share_one_library_which_is_then_kept(cache, monkeypatch):
    def build(_=None):
        library = build_library()
        return library, library.stat().st_ino, library.stat().st_mtime_ns

    with ThreadPoolExecutor() as pool:
        [built] = set(pool.map(build, range(3)))
    assert built[0].is_relative_to(cache)
    assert cache.stat().st_mode & 0o777 == 0o700
    monkeypatch.setenv("PATH", "")
    assert build() == built


def test_a_cache_that_others_can_write_is_refused(cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    with pytest.raises(BuildError, match="other users can write"):
        build_library()


def packages_with(folder, cuda, headers=()):
    (folder / "torch").mkdir()
    (folder / "torch/version.py").write_text(f"cuda: Optional[str] = {cuda!r}\n")
    for root, version in headers:
        (folder / root / "include").mkdir(parents=True)
        (folder / root / "include/cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")
    return [str(folder)]


@pytest.mark.parametrize(("cuda", "root"), [("12.8", "nvidia/cuda_runtime"), ("13.0", "nvidia/cu13")])
def test_the_headers_are_those_of_the_cuda_that_pytorch_is_built_for(folder, cuda, root):
    packages = packages_with(folder, cuda, [("nvidia/cuda_runtime", 12080), ("nvidia/cu13", 13000)])
    assert find_toolkit(packages).headers == folder.resolve() / root / "include"


def test_a_toolkit_serves_where_there_are_no_wheels(folder, monkeypatch):
    packages = packages_with(folder, "12.6", [("toolkit", 12060)])
    monkeypatch.setenv("CUDA_HOME", str(folder / "toolkit"))
    assert find_toolkit(packages).headers == folder.resolve() / "toolkit/include"


@pytest.mark.parametrize(("cuda", "words"), [(None, "not a CUDA build"), ("11.8", "not CUDA 11")])
def test_another_build_of_pytorch_is_refused(folder, cuda, words):
    with pytest.raises(MissingHeaders, match=words):
        build_library(packages_with(folder, cuda))


def test_it_says_what_is_missing(cache, monkeypatch):
    with pytest.raises(MissingHeaders, match="has no PyTorch"):
        build_library([str(cache)])
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BuildError, match=r"needs g\+\+"):
        build_library()
