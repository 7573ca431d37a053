//! The checksums in an archive's Parquet files.
//!
//! They lie between the last column chunk and the footer, where Parquet readers do not look:
//!
//! | bytes, little-endian | content |
//! | --- | --- |
//! | 4 per column chunk | the chunk's CRC-32. The first also covers the leading `PAR1` |
//! | 4 | the number of chunks |
//! | 4 | the CRC-32 of the above, and of all that follows |
//! | 8 | `TWCRC002` |
//!
//! A file of format 1 has nothing there.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};

const MAGIC: &[u8; 8] = b"TWCRC002";
/// The chunk count, the footer's checksum and the magic.
const TRAILER_BYTES: usize = 16;
const CHECKSUM_BYTES: usize = size_of::<u32>();

/// The byte range that the checksum of a column chunk covers.
pub(super) fn get_chunk_range(metadata: &ParquetMetaData, group: usize, column: usize) -> Range<u64> {
    let (start, length) = metadata.row_group(group).column(column).byte_range();
    if (group, column) == (0, 0) { 0..start + length } else { start..start + length }
}

fn list_chunk_ranges(metadata: &ParquetMetaData) -> impl Iterator<Item = Range<u64>> {
    let groups = metadata.row_groups().iter().enumerate();
    groups.flat_map(move |(index, group)| {
        (0..group.num_columns()).map(move |column| get_chunk_range(metadata, index, column))
    })
}

/// The length of the footer that `tail` ends with, its last eight bytes included.
fn get_footer_length(tail: &[u8]) -> Result<usize, ParquetError> {
    let last_bytes = tail.last_chunk().ok_or(ParquetError::EOF("it is truncated".into()))?;
    Ok(FooterTail::try_new(last_bytes)?.metadata_length() + last_bytes.len())
}

fn compute_footer_checksum(chunk_checksums: &[u8], magic_and_footer: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    [chunk_checksums, magic_and_footer].into_iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// Inserts the checksums into a Parquet file.
pub(super) fn add_checksums(mut file: Vec<u8>) -> Result<Vec<u8>, ParquetError> {
    let footer = Bytes::from(file.split_off(file.len() - get_footer_length(&file)?));
    let (metadata, mut checksums) = (ParquetMetaDataReader::new().parse_and_finish(&footer)?, Vec::new());
    for range in list_chunk_ranges(&metadata) {
        checksums.put_u32_le(crc32fast::hash(&file[range.start as usize..range.end as usize]));
    }
    checksums.put_u32_le((checksums.len() / CHECKSUM_BYTES) as u32);
    let magic_and_footer = [MAGIC, &footer[..]].concat();
    file.put_slice(&checksums);
    file.put_u32_le(compute_footer_checksum(&checksums, &magic_and_footer));
    file.put_slice(&magic_and_footer);
    Ok(file)
}

/// What the end of a file says.
pub(super) enum Footer {
    /// With the checksum of each chunk, row group by row group, or none in format 1.
    Verified(ParquetMetaData, Vec<u32>),
    /// This many bytes of the end are needed.
    Incomplete(usize),
}

/// Parses and verifies the last bytes of a file of `file_size` bytes.
pub(super) fn parse_footer(tail: &Bytes, file_size: u64) -> Result<Footer, String> {
    let require = |length: usize| match length as u64 <= file_size {
        true => Ok(Footer::Incomplete(length)),
        false => Err("its footer is longer than the file".into()),
    };
    let parse = || ParquetMetaDataReader::new().parse_and_finish(tail).map_err(|cause| cause.to_string());
    let read_u32 =
        |offset: usize| u32::from_le_bytes(*tail[offset..].first_chunk().expect("it is in the tail"));
    let footer_length = get_footer_length(tail).map_err(|cause| cause.to_string())?;
    let Some(trailer) = tail.len().checked_sub(footer_length + TRAILER_BYTES) else {
        return require(footer_length + TRAILER_BYTES);
    };
    let magic_and_footer = &tail[trailer + 2 * CHECKSUM_BYTES..];
    if !magic_and_footer.starts_with(MAGIC) {
        let metadata = parse()?;
        let data_end = list_chunk_ranges(&metadata).map(|range| range.end).max();
        return match data_end == Some(file_size - footer_length as u64) {
            true => Ok(Footer::Verified(metadata, Vec::new())),
            false => Err("its checksums are unreadable".into()),
        };
    }
    let checksums_length = read_u32(trailer) as usize * CHECKSUM_BYTES;
    let Some(start) = trailer.checked_sub(checksums_length) else {
        return require(checksums_length + TRAILER_BYTES + footer_length);
    };
    let expected = compute_footer_checksum(&tail[start..trailer + CHECKSUM_BYTES], magic_and_footer);
    if read_u32(trailer + CHECKSUM_BYTES) != expected {
        return Err("its footer fails its checksum".into());
    }
    Ok(Footer::Verified(parse()?, (start..trailer).step_by(CHECKSUM_BYTES).map(read_u32).collect()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{RecordBatch, StringArray};
    use tidewheel_dataflow::EventTime;

    use super::super::encoding::{PackingOf, to_parquet};
    use super::super::{File, Packing, time_column};
    use super::*;

    #[test]
    fn every_flipped_bit_and_every_truncation_is_refused_by_name() {
        let times = time_column([1, 2].map(EventTime::from_millis));
        let videos = Arc::new(StringArray::from(vec!["video-cats", "video-dogs"]));
        let batch = RecordBatch::try_from_iter([("time", times), ("video", videos as _)]).unwrap();
        let packing: PackingOf = Arc::new(|_| Packing::Repeating);
        let format_1 = to_parquet(&[batch], &packing).unwrap();
        let (original, directory) = (add_checksums(format_1.clone()).unwrap(), tempfile::tempdir().unwrap());
        let path = directory.path().join("0000000000001_1_2_2.parquet");
        let verify = |bytes: &[u8]| {
            std::fs::write(&path, bytes).unwrap();
            File::at(&path).unwrap().unwrap().verify().map_err(|error| error.to_string())
        };
        assert_eq!([verify(&format_1), verify(&original)], [Ok(()), Ok(())]);
        let flipped = (0..8 * original.len()).map(|bit| {
            let mut bytes = original.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        });
        for damaged in flipped.chain((0..original.len()).map(|length| original[..length].to_vec())) {
            assert!(verify(&damaged).unwrap_err().contains("0000000000001_1_2_2.parquet is damaged"));
        }
    }
}
