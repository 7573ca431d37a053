//! Checks that a type's `Deserialize` reads what its `Serialize` writes.

use serde::Serialize;
use serde::de::{DeserializeOwned, Error as _};

use super::tree::Node;
use super::{Encoder, Fault, Names, Naming, from_bytes, tag, to_bytes};
use crate::Result;

/// A set of two with a random order keeps it through this many reads with a probability of 2^-40.
const ORDER_SAMPLE_COUNT: usize = 40;

/// Fails unless `value` reads back as an equal `T`, which custom serde code may not let it.
pub(crate) fn check_round_trip<T: Serialize + DeserializeOwned>(value: &impl Serialize) -> Result<()> {
    let encoded = to_bytes(value)?;
    let read_back = from_bytes::<T>(&encoded)?;
    let reencoded = to_bytes(&read_back)?;
    if reencoded == encoded || are_equivalent(value, &read_back, SortedSequences::Unordered)? {
        return Ok(());
    }
    // A set that writes its elements one by one looks like a list, but its order varies between reads.
    if are_equivalent(value, &read_back, SortedSequences::All)? {
        for _ in 0..ORDER_SAMPLE_COUNT {
            if !are_equivalent(&read_back, &from_bytes::<T>(&encoded)?, SortedSequences::Unordered)? {
                return Ok(());
            }
        }
    }
    Err(Fault::custom("it reads back as another value").about::<T>())
}

/// Which variable-length sequences are compared regardless of their order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SortedSequences {
    Unordered,
    All,
}

fn are_equivalent(first: &impl Serialize, second: &impl Serialize, sorted: SortedSequences) -> Result<bool> {
    // One table gives equal names equal indexes.
    let mut naming = Naming::default();
    Ok(encode_normalized(first, &mut naming, sorted)? == encode_normalized(second, &mut naming, sorted)?)
}

/// The encoding of `value`, with the entries of maps and of `sorted` sequences in order.
fn encode_normalized<T: Serialize>(
    value: &T,
    naming: &mut Naming,
    sorted: SortedSequences,
) -> Result<Vec<u8>> {
    let (mut bytes, mut table) = (Vec::new(), Vec::new());
    naming.unordered_offsets = Some(Vec::new());
    Encoder::new(&mut bytes, naming).put(value)?;
    naming.append_to(&mut table);
    let (offsets, (_, names)) =
        (naming.unordered_offsets.take().unwrap_or_default(), Names::split_off(&table)?);
    let root = Node::parse(&bytes, 0, &names).map_err(Fault::about::<T>)?;
    sort_entries(&root, &mut bytes, &|node| {
        sorted == SortedSequences::All || offsets.binary_search(&node.range.start).is_ok()
    });
    Ok(bytes)
}

fn sort_entries(node: &Node<'_>, bytes: &mut [u8], is_unordered: &dyn Fn(&Node<'_>) -> bool) {
    node.children.iter().for_each(|child| sort_entries(child, bytes, is_unordered));
    let nodes_per_entry = match node.tag {
        tag::MAP => 2,
        tag::SEQUENCE if is_unordered(node) => 1,
        _ => return,
    };
    let entries = node.children.chunks(nodes_per_entry);
    let mut entries = Vec::from_iter(
        entries.map(|entry| &bytes[entry[0].range.start..entry[nodes_per_entry - 1].range.end]),
    );
    entries.sort_unstable();
    let sorted = entries.concat();
    bytes[node.range.end - sorted.len()..node.range.end].copy_from_slice(&sorted);
}
