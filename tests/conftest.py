import os
import signal

from support.downloads import kept

# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The enclaves that tests build are not kept among the user's.
os.environ["XDG_DATA_HOME"] = str(kept("data", lambda _: None))
