"""Named tuples of arrays that compiled functions pass by reference.

numba passes a tuple member by member, and an array as about ten values. For the engine's tuples, most of the generated
code would copy those values.
"""

from typing import Any

from numba import extending, types
from numba.core import cgutils
from numba.extending import NativeValue, models, typeof_impl


def bundle[Class: type](named_tuple: Class) -> Class:
    """Decorates a NamedTuple of arrays, numbers and bundles that Python passes to kernels.

    Kernels can read and unpack it, but not return it.
    """

    @typeof_impl.register(named_tuple)
    def infer_type(value: Any, context: Any) -> Any:
        members = [typeof_impl(member, context) for member in value]
        return None if None in members else _Bundle(members, named_tuple)

    return named_tuple


class _Bundle(types.NamedTuple):
    def __init__(self, members: Any, named_tuple: type) -> None:
        super().__init__(members, named_tuple)
        self.name: str = f"&{self.name}"

    @property
    def by_value(self) -> Any:
        return types.Tuple.from_types(self.types)


@extending.register_model(_Bundle)
class _BundleModel(models.OpaqueModel):
    pass


@extending.unbox(_Bundle)
def _unbox(bundle_type: _Bundle, value: Any, c: Any) -> Any:
    """The members stay on the stack while the kernel runs."""
    address = cgutils.alloca_once(c.builder, c.context.get_value_type(bundle_type.by_value))
    failed = cgutils.false_bit
    for index, member_type in enumerate(bundle_type.types):
        member = c.pyapi.tuple_getitem(value, index)
        member_address = cgutils.gep_inbounds(c.builder, address, 0, index)
        if isinstance(member_type, types.Array):  # Already type-checked, so this needs far less code
            status = c.pyapi.numba_array_adaptor(member, c.builder.bitcast(member_address, cgutils.voidptr_t))
            failed = c.builder.or_(failed, cgutils.is_not_null(c.builder, status))
        else:
            native = c.unbox(member_type, member)
            c.builder.store(native.value, member_address)
            failed = c.builder.or_(failed, native.is_error)
    return NativeValue(c.builder.bitcast(address, cgutils.voidptr_t), failed)


def _load_member(context: Any, builder: Any, bundle_type: _Bundle, address: Any, index: int) -> Any:
    members = builder.bitcast(address, context.get_value_type(bundle_type.by_value).as_pointer())
    member = builder.load(cgutils.gep_inbounds(builder, members, 0, index))
    member.set_metadata("invariant.load", builder.module.add_metadata([]))
    return member


@extending.lower_getattr_generic(_Bundle)
def _get_by_name(context: Any, builder: Any, bundle_type: _Bundle, address: Any, name: str) -> Any:
    return _load_member(context, builder, bundle_type, address, bundle_type.fields.index(name))


@extending.lower_builtin("static_getitem", _Bundle, types.IntegerLiteral)
def _get_by_index(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    bundle_type = signature.args[0]
    address, index = arguments
    return _load_member(context, builder, bundle_type, address, index % len(bundle_type))
