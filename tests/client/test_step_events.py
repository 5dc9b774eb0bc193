"""Each kind of optimizer and of caller gives its subscriber the same three events for a step."""

import contextlib
import gc
import weakref

import pytest
import torch

from probe._events.optimizers import StepSubscriber, StepWatch

ONE_STEP = ["begins", "gradients", "ends"]


class Log(StepSubscriber):
    def __init__(self):
        self.events = []

    def _note(self, event, step):
        self.events.append(event + " nested" * step.nested + " by scaler" * step.by_scaler)

    def step_begins(self, step):
        self._note("begins", step)

    def gradients_are_ready(self, step):
        self._note("gradients", step)

    def step_ends(self, step):
        self._note("ends", step)


@contextlib.contextmanager
def logged(optimizer=None):
    log = Log()
    watch = StepWatch(log, optimizer)
    try:
        yield log.events, watch
    finally:
        watch.remove()


def weights():
    weight = torch.nn.Parameter(torch.ones(3))
    weight.grad = torch.ones(3)
    return [weight]


class Derived(torch.optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


class Plain(torch.optim.Optimizer):
    """Nothing in its step breaks a compiled graph."""

    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.weight = parameters[0].detach()

    def step(self, closure=None):
        loss = closure and closure()
        self.weight.mul_(0.5)
        return loss


class Wrapper(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.inner = torch.optim.SGD(parameters)

    def step(self, closure=None):
        return self.inner.step(closure)


class Foreign:
    def step(self):
        return "done"


torch.optim.SGD(weights())  # From now on the base of Derived calls torch's hooks too.

CALLERS = {
    "direct": lambda optimizer: optimizer.step,
    "compiled": lambda optimizer: torch.compile(optimizer.step, backend="eager"),
    "inlined": lambda optimizer: torch.compile(lambda: optimizer.step(), backend="eager"),  # noqa: PLW0108
}


@pytest.fixture(autouse=True)
def no_compiled_code():
    torch.compiler.reset()


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.Adam, Derived, Plain])
def test_a_step_is_published_once(kind, given, caller):
    optimizer = kind(weights())
    with logged(optimizer if given else None) as (events, _):
        step = CALLERS[caller](optimizer)
        for _ in range(3):
            step()
    optimizer.step()
    assert events == ONE_STEP * 3
    assert optimizer.param_groups[0]["params"][0][0] < 1


def test_a_reference_that_was_taken_earlier_is_seen():
    optimizer = torch.optim.SGD(weights())
    torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    step = optimizer.step
    with logged() as (events, _):
        step()
    assert events == ONE_STEP


def test_an_optimizer_need_not_be_torchs():
    optimizer = Foreign()
    with logged(optimizer) as (events, _):
        assert optimizer.step() == "done"
    assert (events, vars(optimizer)) == (ONE_STEP, {})


@pytest.mark.parametrize("given", [False, True])
def test_a_whole_graph_is_not_broken(given):
    optimizer = Plain(weights())
    with logged(optimizer if given else None) as (events, _):
        torch.compile(lambda: optimizer.step(), backend="eager", fullgraph=True)()  # noqa: PLW0108
    assert (events, optimizer.weight[0]) == ([], 0.5)


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("kind", [Derived, torch.optim.LBFGS])
def test_gradients_are_ready_after_the_first_call_of_a_closure(kind, given, by_name):
    (weight,) = parameters = weights()
    optimizer = kind(parameters)
    with logged(optimizer if given else None) as (events, _):

        def closure():
            events.append("closure")
            weight.grad = 4 * weight.detach() ** 3
            return (weight.detach() ** 4).sum()

        assert (optimizer.step(closure=closure) if by_name else optimizer.step(closure)) == 3
    assert events[:3] == ["begins", "closure", "gradients"]
    assert [event for event in events if event != "closure"] == ONE_STEP


@pytest.mark.parametrize("caller", CALLERS)
def test_the_step_of_a_wrapped_optimizer_is_nested(caller):
    with logged() as (events, _):
        CALLERS[caller](Wrapper(weights()))()
    assert events == ["begins", "gradients", *(f"{event} nested" for event in ONE_STEP), "ends"]


@pytest.mark.parametrize("finite", [False, True])
def test_a_scalers_step_is_published_even_if_it_skips_the_optimizer(finite):
    (weight,) = parameters = weights()
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(weight.sum() * (1 if finite else torch.inf)).backward()
    with logged() as (events, watch):
        watch.include_scalers()
        scaler.step(torch.optim.SGD(parameters))
    inner = [f"{event} nested" for event in ONE_STEP] * finite
    assert events == ["begins by scaler", *inner, "ends by scaler"]


@pytest.mark.parametrize("kind", [Derived, Wrapper])
def test_a_step_that_raises_is_forgotten_with_its_optimizer(kind):
    def out_of_memory():
        raise MemoryError

    def step_deeper_in_the_stack(optimizer):
        optimizer.step()

    optimizer, other = kind(weights()), torch.optim.SGD(weights())
    with logged() as (events, _):
        try:
            optimizer.step(out_of_memory)
        except MemoryError:
            assert not any(event.startswith("ends") for event in events)
        gone, optimizer = weakref.ref(optimizer), None
        gc.collect()
        assert gone() is None
        events.clear()
        step_deeper_in_the_stack(other)
    assert events == ONE_STEP
