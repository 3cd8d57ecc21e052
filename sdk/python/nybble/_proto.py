"""The protobuf messages' classes, built from the descriptor in generation.binpb.

Generated code would work with only a few versions of protobuf, and would clash with a user's own
copy of it.
"""

from importlib import resources

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(
    resources.files("nybble").joinpath("generation.binpb").read_bytes()
).file:
    _POOL.AddSerializedFile(_file.SerializeToString())

_class_of = (
    getattr(message_factory, "GetMessageClass", None)  # From protobuf 4.22 on.
    or message_factory.MessageFactory(_POOL).GetPrototype
)
CLASSES = {
    name: _class_of(descriptor)
    for name, descriptor in _POOL.FindFileByName(_file.name).message_types_by_name.items()
}
FINISH_REASONS = {
    value.number: value.name.removeprefix("FINISH_REASON_").lower()
    for value in _POOL.FindEnumTypeByName("nybble.v1.FinishReason").values
}
