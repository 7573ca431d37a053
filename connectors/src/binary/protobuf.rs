//! Protobuf messages, by a descriptor set.

use std::path::Path;

use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, SerializeOptions};
use thread_local::ThreadLocal;
use tidewheel_dataflow::{Error, Result};

use super::Encoding;
use crate::is_same_name;

/// Without presence, a zero or `false` is not on the wire, and yet it is the field's value.
const AS_DECLARED: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .skip_default_fields(false)
    .stringify_64_bit_integers(false);

/// Protobuf messages of one type, bare or in the Confluent wire format.
#[derive(Debug)]
pub struct Protobuf {
    descriptor_set: Vec<u8>,
    name: String,
    /// Threads that shared one would spend half their time on its count of references.
    descriptor: ThreadLocal<MessageDescriptor>,
}

impl Protobuf {
    /// Reads a file as `protoc --include_imports --descriptor_set_out` writes it. The type needs no name if there is only one
    /// that no other holds.
    pub fn new(descriptor_set: impl AsRef<Path>, message: Option<&str>) -> Result<Self> {
        let name = descriptor_set.as_ref().display().to_string();
        let bytes =
            std::fs::read(descriptor_set).map_err(|cause| Error::Read { name: name.clone(), cause })?;
        let pool = DescriptorPool::decode(&*bytes).map_err(|cause| {
            Error::Plan(format!(
                "{name} is not a whole descriptor set ({cause}); make one with protoc --include_imports --descriptor_set_out=FILE"
            ))
        })?;
        let own = Vec::from_iter(
            pool.all_messages().filter(|it| !it.is_map_entry() && it.package_name() != "google.protobuf"),
        );
        let holds = |outer: &MessageDescriptor, inner| {
            outer != inner && outer.fields().any(|it| it.kind().as_message() == Some(inner))
        };
        let fitting = own.iter().filter(|it| match message {
            Some(wanted) => {
                it.full_name() == wanted || it.name() == wanted && pool.get_message_by_name(wanted).is_none()
            }
            None => !own.iter().any(|outer| holds(outer, it)),
        });
        match Vec::from_iter(fitting)[..] {
            [only] => Ok(Self {
                descriptor_set: bytes,
                name: only.full_name().into(),
                descriptor: ThreadLocal::new(),
            }),
            _ => Err(Error::Plan(format!(
                "name one of the message types in {name}, as with --protobuf-message: {}",
                Vec::from_iter(own.iter().take(50).map(MessageDescriptor::full_name)).join(", ")
            ))),
        }
    }

    fn descriptor(&self) -> MessageDescriptor {
        let find = || DescriptorPool::decode(&*self.descriptor_set).ok()?.get_message_by_name(&self.name);
        self.descriptor.get_or(|| find().expect("it has been found before")).clone()
    }
}

/// What follows a zero, a schema's id, and the list that says which of its types is meant. No bare message starts with a zero.
fn without_confluent_header(message: &[u8]) -> Option<&[u8]> {
    let [0, _, _, _, _, rest @ ..] = message else { return Some(message) };
    let (mut rest, number) =
        (rest, |rest: &mut &[u8]| prost_reflect::prost::encoding::decode_varint(rest).ok());
    (0..number(&mut rest)? / 2).try_for_each(|_| number(&mut rest).map(drop)).map(|()| rest)
}

/// Whether `path`, in any spelling, names a number or a boolean without presence in `message`.
fn find_implicit_zero(message: &MessageDescriptor, path: &str) -> bool {
    message.fields().filter(|field| !field.is_list() && !field.is_map()).any(|field| match field.kind() {
        Kind::Message(inner) => path.match_indices('.').any(|(dot, _)| {
            is_same_name(field.name(), &path[..dot]) && find_implicit_zero(&inner, &path[dot + 1..])
        }),
        Kind::String | Kind::Bytes | Kind::Enum(_) => false,
        _ => is_same_name(field.name(), path) && !field.supports_presence(),
    })
}

impl Encoding for Protobuf {
    fn has_implicit_zero(&self, path: &str) -> bool {
        find_implicit_zero(&self.descriptor(), path)
    }

    fn to_json(&self, message: &[u8], json: &mut Vec<u8>) -> Result<Result<(), String>> {
        let wrong = |cause: &dyn std::fmt::Display| format!("it is not a Protobuf {}: {cause}", self.name);
        let message =
            without_confluent_header(message).ok_or_else(|| wrong(&"its Confluent header is cut off"));
        let message = message
            .and_then(|bytes| DynamicMessage::decode(self.descriptor(), bytes).map_err(|it| wrong(&it)));
        Ok(message.and_then(|message| {
            message
                .serialize_with_options(&mut serde_json::Serializer::new(json), &AS_DECLARED)
                .map_err(|it| wrong(&it))
        }))
    }
}
