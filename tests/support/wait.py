import threading
import time


def until(condition, what=None, timeout=60, interval=0.02):
    """Returns the condition's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(interval)
    return result


class Background(threading.Thread):
    def __init__(self, work):
        super().__init__(daemon=True)
        self.work, self.error = work, None
        self.start()

    def run(self):
        try:
            self.work()
        except Exception as error:
            self.error = error

    def outcome(self):
        """Waits for the work to end, and gives its error, if any."""
        self.join(120)
        assert not self.is_alive(), "the work did not end"
        return self.error
