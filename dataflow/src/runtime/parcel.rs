//! Rows on their way to other workers. Within a process they move as they are; beyond it, encoded.

use serde::{Deserialize, Serialize};

use super::ChainContext;
use super::exit::Packer;
use crate::row::{BareRow, Segment};
use crate::wire::{Decoder, Encoder, Fault, Names, Naming, check_round_trip};
use crate::{Data, Origin, Result, Row, Stamp, push_in_place};

/// Segments for one worker.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Parcel<T> {
    pub worker: usize,
    #[serde(skip)]
    segments: Vec<Segment<T>>,
    /// Each segment's stamp and length, and then its rows.
    #[serde(with = "serde_bytes")]
    encoded: Vec<u8>,
}

impl<T: Data> Parcel<T> {
    pub fn unpack(self, mut take: impl FnMut(Segment<T>) -> Result<()>) -> Result<()> {
        if self.encoded.is_empty() {
            return self.segments.into_iter().try_for_each(take);
        }
        let (values, names) = Names::split_off(&self.encoded)?;
        let mut decoder = Decoder::new(values, &names);
        while !decoder.is_empty() {
            let (stamp, len): (Stamp, usize) = decoder.take()?;
            let rows = decode_rows(&mut decoder, len).map_err(Fault::about::<T>)?;
            take(Segment { stamp, rows })?;
        }
        Ok(())
    }
}

/// Each row is its time, count and origin as steps from those of the row before, and then its value.
fn encode_rows<'a, T: Data>(
    rows: impl Iterator<Item = &'a Row<T>>,
    bytes: &mut Vec<u8>,
    naming: &mut Naming,
) -> Result<(), Fault> {
    let mut last = [0; 3];
    for row in rows {
        for (number, last) in [row.time.millis(), row.diff, row.origin.0 as i64].into_iter().zip(&mut last) {
            let step = number.wrapping_sub(std::mem::replace(last, number));
            ((step << 1 ^ step >> 63) as u64).serialize(Encoder::new(bytes, naming))?;
        }
        row.value.serialize(Encoder::new(bytes, naming))?;
    }
    Ok(())
}

fn decode_rows<T: Data>(decoder: &mut Decoder<'_>, len: usize) -> Result<Vec<Row<T>>, Fault> {
    let (mut rows, mut numbers) = (Vec::with_capacity(len), [0_i64; 3]);
    for _ in 0..len {
        for number in &mut numbers {
            let step = decoder.take_natural()?;
            *number = number.wrapping_add((step >> 1) as i64 ^ -(step as i64 & 1));
        }
        let (value, [millis, diff, origin]) = (T::deserialize(&mut *decoder)?, numbers);
        push_in_place(&mut rows, || Row::from_bare((value, millis, diff, Origin(origin as u64))));
    }
    Ok(rows)
}

/// Splits segments by the worker that each row goes to.
pub(super) struct Router<F> {
    route: F,
    context: ChainContext,
    naming: Naming,
    is_checked: bool,
    /// The size of the last parcel that was encoded.
    last_bytes: usize,
}

impl<F> Router<F> {
    pub fn new(route: F, context: ChainContext) -> Self {
        Self { route, context, naming: Naming::default(), is_checked: false, last_bytes: 0 }
    }

    fn share_out<T>(&self, Segment { stamp, rows }: Segment<T>, parcels: &mut [Parcel<T>])
    where
        F: Fn(&T) -> usize,
    {
        let likely = rows.len() / parcels.len() * 5 / 4;
        let mut shares: Vec<_> = parcels.iter().map(|_| Vec::with_capacity(likely)).collect();
        for row in rows {
            push_in_place(&mut shares[(self.route)(&row.value)], || row);
        }
        for (parcel, rows) in parcels.iter_mut().zip(shares).filter(|(_, rows)| !rows.is_empty()) {
            parcel.segments.push(Segment { stamp, rows });
        }
    }

    /// Encodes the rows that leave the process, and returns the others.
    fn encode_remote<T: Data>(
        &mut self,
        mut segment: Segment<T>,
        parcels: &mut [Parcel<T>],
    ) -> Result<Segment<T>>
    where
        F: Fn(&T) -> usize,
    {
        if !std::mem::replace(&mut self.is_checked, true) {
            check_round_trip::<BareRow<T>>(&segment.rows[0].as_bare())?;
        }
        let (process, mut lens) = (&self.context.worker.process, vec![0_usize; parcels.len()]);
        let first = process.seat.process * process.deployment.workers;
        let local = first..first + process.deployment.workers;
        let workers: Vec<_> = segment.rows.iter().map(|row| (self.route)(&row.value)).collect();
        workers.iter().for_each(|worker| lens[*worker] += 1);
        // Sorted without a branch, since which rows leave cannot be predicted.
        let mut next: Vec<_> =
            lens.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len))).collect();
        let mut order = vec![0_u32; workers.len()];
        for (at, worker) in (0..).zip(&workers) {
            order[next[*worker]] = at;
            next[*worker] += 1;
        }
        let of = |worker: usize| &order[next[worker] - lens[worker]..next[worker]];
        for parcel in
            parcels.iter_mut().filter(|parcel| lens[parcel.worker] > 0 && !local.contains(&parcel.worker))
        {
            if parcel.encoded.is_empty() {
                parcel.encoded.reserve(self.last_bytes / 4 * 5);
            }
            Encoder::new(&mut parcel.encoded, &mut self.naming).put(&(segment.stamp, lens[parcel.worker]))?;
            let rows = of(parcel.worker).iter().map(|at| &segment.rows[*at as usize]);
            encode_rows(rows, &mut parcel.encoded, &mut self.naming).map_err(Fault::about::<T>)?;
        }
        let mut staying = order[next[local.start] - lens[local.start]..next[local.end - 1]].to_vec();
        staying.sort_unstable();
        (0..).zip(&staying).for_each(|(to, from)| segment.rows.swap(to, *from as usize));
        segment.rows.truncate(staying.len());
        Ok(segment)
    }
}

impl<T: Data, F: Fn(&T) -> usize + 'static> Packer<T> for Router<F> {
    type Item = Parcel<T>;

    fn pack(&mut self, mut segment: Segment<T>, message: &mut Vec<Parcel<T>>) -> Result<()> {
        let context = self.context.clone();
        let worker = &context.worker;
        if message.is_empty() {
            message.extend((0..worker.peers).map(|worker| Parcel {
                worker,
                segments: Vec::new(),
                encoded: Vec::new(),
            }));
        }
        if worker.process.seat.processes > 1 {
            segment = context.run(|| self.encode_remote(segment, message))?;
        }
        match worker.process.deployment.workers {
            _ if segment.rows.is_empty() => {}
            1 => message[worker.index].segments.push(segment),
            _ => context.run(|| self.share_out(segment, message)),
        }
        Ok(())
    }

    fn seal(&mut self, message: &mut Vec<Parcel<T>>, sent: &mut [u64]) {
        message.retain(|parcel| !parcel.segments.is_empty() || !parcel.encoded.is_empty());
        for parcel in message {
            sent[parcel.worker] += 1;
            if !parcel.encoded.is_empty() {
                self.naming.append_to(&mut parcel.encoded);
                self.last_bytes = parcel.encoded.len();
            }
        }
    }
}
