import signal

from etlportal.services.signals import stop_signals


def test_a_signal_that_comes_while_the_event_is_locked_does_not_hang():
    with stop_signals(second_is_fatal=False) as asked:
        with asked._cond:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
        assert asked.wait(5)
