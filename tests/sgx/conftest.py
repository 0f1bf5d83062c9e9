from support.command import kernyard  # noqa: F401
from support.sgx import own_folders  # noqa: F401
