from tests.models.conftest import build  # noqa: F401
