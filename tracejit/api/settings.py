"""Settings for the whole process."""

from tracejit.dispatch.cache import discard_all_code
from tracejit.runtime.threads import set_thread_count, thread_count


def set_num_threads(count: int) -> None:
    """Set how many threads a call may use. Functions already compiled are compiled again."""
    before = thread_count()
    set_thread_count(count)
    if thread_count() != before:
        discard_all_code()
