"""A faster numba compilation pipeline, which optimises each kernel once.

numba optimises each function in three rounds, generates machine code, and repeats both in each caller. It also
specialises a function for each literal argument. Here a function that only kernels call is compiled once for its types,
and only to LLVM IR. A kernel is optimised once, as a whole.

This overrides private methods of numba. If they are missing, `IS_AVAILABLE` is false and the default pipeline runs.
"""

import gc
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import codegen
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

_Library: Any = getattr(codegen, "JITCodeLibrary", object)
_OVERRIDDEN = ("add_ir_module", "_optimize_functions", "_optimize_final_module", "_finalize_final_module")
IS_AVAILABLE = all(hasattr(_Library, name) for name in _OVERRIDDEN) and hasattr(binding, "create_pass_builder")

# These passes handle comprehensions, array expressions and deallocation. Kernels do not allocate.
_UNUSED_PASSES = ("inline_closure_likes", "nopython_rewrites", "ir_legalization")


class _KernelCode(_Library):
    unrolls = True

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):  # The wrapper only unboxes arguments, once a call.
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization = True
        tuning.loop_unrolling = self.unrolls
        tuning.loop_interleaving = self.unrolls
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _IrregularCode(_KernelCode):
    unrolls = False


class _CalleeCode(_KernelCode):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    # numba would otherwise store the function's Python environment in its machine code.

    @property
    def codegen(self) -> Any:
        return self

    def set_env(self, name: str, environment: Any) -> None:
        pass


class _CachingTypingContext:
    """Memoises numba's typing context for one function. Type inference repeats the same queries in each round."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._signatures: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        call = (function, tuple(arguments), tuple(dict(keywords).items()))
        if call not in self._signatures:
            self._signatures[call] = self._context.resolve_function_type(function, arguments, keywords)
        return self._signatures[call]


class KernelCompiler(Compiler):
    code: Any = _KernelCode

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        if library is None:
            library = self.code(target.codegen(), "pcfgspn")
            library.enable_object_caching()
        super().__init__(_CachingTypingContext(typing), target, library, *rest)

    def define_pipelines(self) -> Any:
        [pipeline] = super().define_pipelines()
        pipeline.passes = [entry for entry in pipeline.passes if entry[0].name() not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        was_collecting = gc.isenabled()
        gc.disable()  # The collector would repeatedly traverse numba's many small objects.
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class IrregularCompiler(KernelCompiler):
    code = _IrregularCode


class CalleeCompiler(KernelCompiler):
    code = _CalleeCode


class Callee(CPUDispatcher):
    """A function that only kernels call."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)
