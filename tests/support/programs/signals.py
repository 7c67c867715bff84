"""Has a real signal land at a chosen step of a call."""

import contextlib
import inspect
import signal
import sys
import threading
from functools import partial

from support.interrupts import Interrupt

# Ignored by default, so one that gpuq has held back does no harm after the run.
_SIGNAL = signal.SIGURG


def possible():
    return threading.current_thread() is threading.main_thread()


def _pass_on(hook, dropped):
    """Hypothesis has a callback in the collector, where Python drops any signal's error."""
    where = dropped.exc_type is Interrupt and dropped.exc_traceback.tb_frame.f_globals["__name__"]
    if not (where and where.startswith("hypothesis.")):
        hook(dropped)


class Interrupter:
    def __init__(self):
        self.armed = False
        self.steps = 0  # those of the latest call: entries to gpuq's functions, and returns from C

    @contextlib.contextmanager
    def installed(self):
        with contextlib.ExitStack() as stack:
            if possible():
                stack.callback(signal.signal, _SIGNAL, signal.signal(_SIGNAL, self._handle))
                stack.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
                sys.unraisablehook = partial(_pass_on, sys.unraisablehook)
            yield

    def call(self, function, step):
        """Raises Interrupt, unless the function ends in fewer steps."""

        def count(frame, event, _):
            ours = frame.f_globals.get("__name__", "").startswith("gpuq.")
            # A generator is also entered to be closed, where Python drops any error.
            entered = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
            if ours and (entered or event == "c_return"):
                self.steps += 1
                if self.steps > step:
                    sys.setprofile(None)
                    signal.raise_signal(_SIGNAL)

        self.steps, profile = 0, sys.getprofile()
        try:
            self.armed = True
            sys.setprofile(count)
            return function()
        finally:
            self.armed = False
            sys.setprofile(profile)

    def _handle(self, *_):
        if self.armed:
            self.armed = False
            raise Interrupt
