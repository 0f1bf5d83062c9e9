from concurrent.futures import ThreadPoolExecutor

import pytest
from support.command import kernyard  # noqa: F401
from support.compiling import project  # noqa: F401

import kernyard as ky


@pytest.fixture
def quick():
    """`ky.check` without ranking, and in this process, which spares starting others."""

    def check(candidates, **options):
        with ThreadPoolExecutor(1) as executor:
            return ky.check(candidates, **{"executor": executor, "rank": False, "seed": 1, **options})

    return check
