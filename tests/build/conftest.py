from support.compiling import project  # noqa: F401
from support.sgx import own_folders  # noqa: F401
