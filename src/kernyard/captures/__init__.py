"""The capture format, and recording, replaying and swapping launches in this process."""
