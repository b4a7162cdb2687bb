import pytest

from dpaudit.runtime.sandbox import landlock


@pytest.fixture(params=["landlock", "no-landlock"])
def each_platform(request, monkeypatch):
    """Run the test with the kernel's enforcement, and as on a platform that has none."""
    if request.param == "no-landlock":
        monkeypatch.setattr(landlock, "is_available", lambda: False)
    elif not landlock.is_available():
        pytest.skip("this kernel has no Landlock")
