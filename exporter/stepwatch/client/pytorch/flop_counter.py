"""Sees a step's products, by kernels that stand before PyTorch's own only while a step is counted.

They are below autograd, autocast and the script's modes, so nothing takes another path for them, and no guard
of the compiler's can tell. A dispatch mode would do both. Compiled code calls the same operators, unless it
has kernels of its own for them. Wherever a product could be missed, counting is given up.
"""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Iterator
from threading import get_ident
from types import ModuleType
from typing import Any

import torch

from stepwatch.client.pytorch.kernels import Kernels
from stepwatch.client.pytorch.patching import Function, guarded, is_tracing, not_compiled, patch
from stepwatch.client.pytorch.products import FORMULAS, Formula, is_inside_function, is_recomputing
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import has_type, modules_of, plain, stored
from stepwatch.client.safety.faults import optional
from stepwatch.client.timing.clock import HOST

_OVERLOADS = ("default", "out", "dtype", "dtype_out")
# Names of functions and operators that must hold a product, whoever's kernel runs it.
_MULTIPLIES = re.compile(
    r"attn|attention|fmha|(?<!bi)linear|matmul|gemm|conv(?!ert)|mamba|scan|delta_?rule", re.I
)
_HIDING_OPTIONS = ("max_autotune", "max_autotune_gemm", "cpp_wrapper")  # Inductor's
_COMPILED_BACKWARD = "CompiledFunctionBackward"
_MAX_NAME = 60


class FlopCounter:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._tracker, self._flop = reporter, reporter.tracker, reporter.tracker.flop
        self._kernels = Kernels(reporter)
        self._operators: list[tuple[Any, Function]] = []
        self._is_installed = self._is_on = False
        self._inside: set[int] = set()  # threads in an operator, whose inner ones would count twice
        self._strangers: set[int] = set()  # other threads that run products
        self._makes_graph = False  # this backward pass does
        self._multiplying: set[str] = set()  # autograd's nodes in which a product was seen
        self._recomputes_compiled = False
        self._in_functions = 0.0  # since the last compiled backward pass

    def install(self) -> None:
        self._note = guarded(self._reporter, self._note_product)
        for name, formula in FORMULAS.items():
            if (operator := getattr(torch.ops.aten, name, None)) is not None:
                overloads = (getattr(operator, each) for each in operator.overloads() if each in _OVERLOADS)
                self._operators += [(each, self._kernel(each, formula)) for each in overloads]
        self._flop.nodes_made, self._flop.switch = torch._C._autograd._get_sequence_nr, self._switch

    def _kernel(self, overload: Any, formula: Formula) -> Function:
        run, inside, tracker = self._kernels.redispatcher(overload), self._inside, self._tracker
        failed = self._reporter.failed_patches

        def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
            if (thread := get_ident()) in inside:
                return run(keys, *args, **kwargs)
            if thread != tracker.thread and torch._C._current_graph_task_id() == -1:
                self._strangers.add(thread)
            try:
                inside.add(thread)
                result = run(keys, *args, **kwargs)
            finally:
                inside.discard(thread)
            if self._is_on:
                self._note(formula, args, result)
                if "flop" in failed:
                    self._flop.give_up()
            return result

        return not_compiled(kernel)

    def _switch(self, is_on: bool) -> None:
        """Adding a kernel is safe beside other threads. Removing one that they are about to call is not."""
        self._is_on = is_on
        if is_on and not self._is_installed:
            self._is_installed = True
            for overload, kernel in self._operators:
                if not torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), "BackendSelect"):
                    self._kernels.add(overload, kernel)
        elif not is_on and self._is_installed:
            self._strangers &= {thread.ident for thread in threading.enumerate()} - {get_ident()}
            if not (self._strangers or self._inside):
                self._is_installed = False
                self._kernels.remove()

    def _note_product(self, formula: Formula, args: tuple[Any, ...], result: Any) -> None:
        tracker, first = self._tracker, plain(args[0])
        if not tracker.is_ours() or first.is_meta or is_tracing():
            return None
        if first.is_cpu and tracker.timeline.clock is not HOST:
            return None
        if not tracker.timeline.has_one_device:
            return self._give_up("several GPUs of one process")
        flop = None
        with optional():  # a nested tensor has no shape
            flop = formula(args, result)
        if flop is None:
            return self._give_up("sequences whose lengths only the GPU knows")
        if (node := torch._C._current_autograd_node()) is None:
            self._in_functions += flop * (is_inside_function() and tracker.timeline.phase == "forward")
        else:
            self._multiplying.add(name := type(node).__name__)
            if is_recomputing() and not self._makes_graph:
                return None
            if self._recomputes_compiled and name == _COMPILED_BACKWARD:  # where recomputation has no mark
                flop, self._in_functions = 2 * self._in_functions, 0.0
        return tracker.product(flop)

    def around_backward(self, args: tuple[Any, ...], leave: Function | None) -> Function | None:
        """For autograd's engine. A function that should multiply, and was not seen to, has its own kernel."""
        if not self._flop.is_counting or len(args) < 4:
            return leave
        self._makes_graph = args[3] is True
        suspects = {name for name in _functions_behind(args[0]) if _MULTIPLIES.search(name)}

        def check_and_leave(depth: int, result: object) -> None:
            self._makes_graph = False
            if self._flop.is_counting and (unseen := suspects - self._multiplying):
                self._give_up(min(unseen).removesuffix("Backward"))
            if leave is not None:
                leave(depth, result)

        return check_and_leave

    def watch_compiler(self, output_graph: ModuleType) -> None:
        patch(self._reporter, output_graph.OutputGraph, "call_user_compiler", self._read_graph)

    def _read_graph(self, args: tuple[Any, ...], _: object) -> None:
        output, graph, inputs = args
        if not torch.is_grad_enabled() or not self._tracker.is_ours():
            return None
        graphs = [stored(each, "_graph") for each in modules_of(graph)]
        nodes = [node for each in graphs if has_type(each, torch.fx.Graph) for node in each.nodes]
        kinds = (torch._ops.OperatorBase, torch._ops.OpOverloadPacket)
        operators = {str(node.target) for node in nodes if has_type(node.target, kinds)}
        own = {name for name in operators if _MULTIPLIES.search(name) and not name.startswith("aten.")}
        if hiding := own or _hiding_options(output.compiler_fn):
            return self._give_up(min(hiding), is_the_compiler=not own)
        budget = getattr(sys.modules.get("torch._functorch.config"), "activation_memory_budget", 1)
        if budget < 1 or any("checkpoint" in name for name in operators):
            self._recomputes_compiled, self._in_functions = True, 0.0
            weights = [plain(each) for each in inputs if has_type(each, torch.nn.Parameter)]
            if not all(weight.requires_grad for weight in weights if weight.dim() > 1):
                self._give_up("compiled checkpoints with frozen weights", is_the_compiler=True)
        return None

    def _give_up(self, hiding: str, is_the_compiler: bool = False) -> None:
        self._flop.give_up()
        if session := self._reporter.session:
            session.note_setup(hides_flop=hiding[:_MAX_NAME], compiler_hides_flop=is_the_compiler)


def _hiding_options(backend: Any) -> set[str]:
    wrapped = (stored(backend, name) for name in ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable"))
    for each in (backend, *wrapped):
        if type(each).__name__ == "_TorchCompileInductorWrapper":
            config = sys.modules.get("torch._inductor.config")
            chosen = (name for name in _HIDING_OPTIONS if each.config.get(name, getattr(config, name, False)))
            return {f"torch.compile's {name}" for name in chosen}
    return set()


def _functions_behind(outputs: Any) -> Iterator[str]:
    """The names of the nodes that `autograd.Function`s have made."""
    left = [plain(each).grad_fn for each in outputs if has_type(each, torch.Tensor)]
    seen = {}  # it keeps each node's object alive, and so its id its own
    while left:
        if (node := left.pop()) is not None and id(node) not in seen:
            seen[id(node)] = node
            left += [each for each, _ in node.next_functions]
            if has_type(node, torch._C._FunctionBase):
                yield type(node).__name__
