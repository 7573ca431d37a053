//! Where results leave a pipeline.

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::checkpoint::{DESTINATION, Occasion, Share};
use crate::plan::SettingScope;
use crate::row::Segment;
use crate::runtime::{Backlog, ChainContext, Port, Stage};
use crate::{Bookmark, Data, Error, Result, Resume, Row, Stamp, Stream, Tick, Timing};

/// A destination for records. It gets each once, in the same order on every run, on one thread.
///
/// A sink of `T` takes appends. One of [`Upsert`](crate::Upsert) or [`Change`](crate::Change) can
/// follow results that are revised.
pub trait Sink<T>: Send + 'static {
    /// Called once the pipeline has passed its checks and its sources are open.
    fn open(&mut self) -> Result<()> {
        Ok(())
    }

    /// What it writes to, such as a file's name. Only after a savepoint may that change.
    fn identity(&self) -> Option<String> {
        None
    }

    /// Called before [`Sink::open`] if the pipeline is checkpointed. A sink that does nothing here
    /// may get the records since the last checkpoint twice.
    fn resume(&mut self, _from: Resume) -> Result<()> {
        Ok(())
    }

    /// Where the sink is, for a checkpoint. All that it has been given must outlive a crash once this
    /// returns, or at least [after](Bookmark::after) what the bookmark does.
    fn bookmark(&mut self) -> Result<Bookmark> {
        Ok(Bookmark::default())
    }

    /// Takes the next record.
    fn write(&mut self, value: T) -> Result<()>;

    /// For a sink of text: a function that turns a record into it. All workers then do that part,
    /// and the sink gets [`Sink::write_text`] instead of [`Sink::write`].
    fn text_of(&self) -> Option<fn(&T) -> Result<String>> {
        None
    }

    /// Takes the next record, as the function from [`Sink::text_of`] wrote it.
    fn write_text(&mut self, _text: String) -> Result<()> {
        Err(Error::connector("a sink with `text_of` must have `write_text` too"))
    }

    /// Hands on whatever is buffered. Called after each burst of records, the last one included.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether it holds records back [until they are committed](Bookmark::then). If so, a checkpoint is
    /// taken at every tick.
    fn awaits_commits(&self) -> bool {
        false
    }

    /// Whether it needs the records in order. If not, it gets each as it comes, and by a bookmark has had all
    /// that the checkpoint covers. [`Sink::awaits_commits`] is then asked after each burst too.
    fn is_ordered(&self) -> bool {
        true
    }

    /// Says that it has been given all of this tick and of those before it. Ticks may be skipped.
    fn end_tick(&mut self, _tick: Tick) {}

    /// Called before the last bookmark of a checkpointed run, which has either finished or is being stopped.
    fn end_run(&mut self, _is_finished: bool) -> Result<()> {
        Ok(())
    }

    /// Called after the last record, unless the run fails or is stopped.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

impl<T: Data> Stream<T> {
    /// Appends the records to `sink`, tick by tick. Within a tick, those read from a partition keep
    /// their order, and computed ones are ordered by their fields, or by their text.
    ///
    /// The stream must not be revised. See [`Stream::upserts`] and [`Stream::changes`] if it is.
    ///
    /// ```
    /// # use tidewheel::prelude::*;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("pairs.jsonl");
    /// let pipeline = Pipeline::new(Span::seconds(1));
    /// let pairs = pipeline.read(in_memory([vec![(1, 'a')]])).without_event_time().fail_on_rejects();
    /// pairs.write(files::json_lines(&path));
    /// pipeline.run(1)?;
    /// assert_eq!(std::fs::read_to_string(path).unwrap(), "[1,\"a\"]\n");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn write<S: Sink<T>>(self, sink: S) {
        let remedy =
            "write `.upserts(key)` or `.changes()` of them, or wait for the final ones with `.settled()`";
        self.require_appends("a sink of appends", remedy);
        self.operator("write", |stream| match sink.text_of() {
            None => stream.deliver(sink, S::write),
            Some(text_of) => {
                let written = move |Segment { stamp, rows }: Segment<T>| {
                    let rows = rows.into_iter().map(|row| text_of(&row.value).map(|text| row.map(|_| text)));
                    Ok(Segment { stamp, rows: rows.collect::<Result<_>>()? })
                };
                stream.transform("write", written).deliver(sink, S::write_text);
            }
        });
    }

    fn deliver<Record: 'static, S: Sink<Record>>(self, sink: S, write: fn(&mut S, T) -> Result<()>) {
        sink.identity().into_iter().for_each(|identity| {
            self.plan.add_operator_setting(DESTINATION, identity, SettingScope::Savepoint)
        });
        let (plan, sink) = (&self.plan, Arc::new(Mutex::new(Some(sink))));
        let (from, gathered, to_open) = (plan.read(self.port), plan.new_port(None), Arc::clone(&sink));
        let open = move |resume: Option<Resume>| {
            let (mut sink, is_checkpointed) = (to_open.lock(), resume.is_some());
            let sink = sink.as_mut().expect("no worker has it yet");
            resume.into_iter().try_for_each(|from| sink.resume(from))?;
            sink.open()?;
            if is_checkpointed { sink.bookmark() } else { Ok(Bookmark::default()) }
        };
        let (part, timing) = (plan.add_sink(from, Box::new(open)), self.timing());
        plan.step(move |assembly| {
            assembly.exchange(from, gathered, |_: &T| 0);
            let sink = if assembly.worker() == 0 { sink.lock().take() } else { None };
            let context = assembly.context(gathered);
            let resumed =
                context.resumed(part).filter(|_| sink.is_some()).map_or(&[][..], |share| &share.rows);
            let backlog = Backlog::new(resumed, context.clone())?;
            assembly.end(gathered, |drained| InOrder {
                sink,
                write,
                part,
                backlog,
                context,
                drained,
                timing,
                ended: Tick::MIN,
                records: PhantomData,
            });
            Ok(())
        });
    }

    /// Gathers the records in memory, to be taken during or after the run. See [`Pipeline`](crate::Pipeline).
    pub fn collect(self) -> Collected<T> {
        let values = Arc::default();
        self.write(Collected(Arc::clone(&values)));
        Collected(values)
    }

    /// Says that the records are not wanted. A stream that nothing reads is a mistake otherwise.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let odd = results([(0, 1), (0, 2)], |numbers| {
    ///     let (even, odd) = numbers.split(|number| number % 2 == 0);
    ///     even.discard();
    ///     odd
    /// });
    /// assert_eq!(odd, [1]);
    /// ```
    pub fn discard(self) {
        self.operator("discard", |stream| stream.plan.read(stream.port));
    }

    /// Ends the run with an error at the stream's first record.
    ///
    /// ```
    /// # use tidewheel::prelude::*;
    /// let pipeline = Pipeline::new(Span::seconds(1));
    /// let prices = pipeline.read(in_memory([vec![3, -1]])).without_event_time().fail_on_rejects();
    /// prices.filter(|price| *price < 0).fail(|price| format!("a price of {price}"));
    /// assert_eq!(pipeline.run(1).unwrap_err().to_string(), "a price of -1");
    /// ```
    pub fn fail<Message: Display>(self, describe: impl Fn(T) -> Message + Send + 'static) {
        struct Failing<F>(F);

        impl<T, Message: Display, F: Fn(T) -> Message + Send + 'static> Sink<T> for Failing<F> {
            fn write(&mut self, value: T) -> Result<()> {
                Err(Error::Input(self.0(value).to_string()))
            }
        }

        self.operator("fail", |stream| stream.write(Failing(describe)));
    }
}

/// The records of a stream, from [`Stream::collect`].
pub struct Collected<T>(Arc<Mutex<Vec<T>>>);

impl<T> Collected<T> {
    /// The records written since the last call.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock())
    }
}

impl<T: Send + 'static> Sink<T> for Collected<T> {
    fn write(&mut self, value: T) -> Result<()> {
        self.0.lock().push(value);
        Ok(())
    }
}

struct InOrder<T, Record, S> {
    /// Only the first worker has it, and only that worker gets rows.
    sink: Option<S>,
    write: fn(&mut S, T) -> Result<()>,
    part: usize,
    backlog: Backlog<T>,
    context: ChainContext,
    drained: Port<()>,
    timing: Timing,
    /// The last tick that the sink has had all of.
    ended: Tick,
    records: PhantomData<Record>,
}

fn give<T: Clone, S>(sink: &mut S, write: fn(&mut S, T) -> Result<()>, row: Row<T>) -> Result<()> {
    std::iter::repeat_n(row.value, row.diff.max(0) as usize).try_for_each(|value| write(sink, value))
}

impl<T: Data, Record, S: Sink<Record>> Stage<T> for InOrder<T, Record, S> {
    fn push(&mut self, segment: Segment<T>) -> Result<()> {
        self.context.run(|| match self.sink.as_mut().filter(|sink| !sink.is_ordered()) {
            None => self.backlog.push(segment),
            Some(sink) => {
                segment.rows.into_iter().try_for_each(|row| give(sink, self.write, row))?;
                if sink.awaits_commits() {
                    self.context.want_checkpoint_of(self.part);
                }
                sink.flush()
            }
        })
    }

    fn advance(&mut self, frontier: Stamp) -> Result<()> {
        self.drained.advance(frontier)?;
        let Some(sink) = &mut self.sink else { return Ok(()) };
        self.context.run(|| {
            if self.backlog.drain(frontier, |row| give(sink, self.write, row))? {
                sink.flush()?;
            }
            if let Some(tick) = frontier.last_complete_tick(self.timing).filter(|tick| *tick > self.ended) {
                self.ended = tick;
                sink.end_tick(tick);
                if sink.awaits_commits() {
                    self.context.want_checkpoint_of(self.part);
                }
            }
            Ok(())
        })
    }

    fn settle(&mut self) -> Result<bool> {
        let Some(sink) = &mut self.sink else { return Ok(true) };
        self.context.run(|| {
            let occasion = self.context.occasion();
            if self.context.is_checkpointed() {
                self.context.has_checkpoint_of(self.part);
                if occasion != Some(Occasion::Running) {
                    sink.end_run(occasion == Some(Occasion::Finished))?;
                }
                let Bookmark { value, durability, attachments, .. } = sink.bookmark()?;
                let state = attachments.iter().map(|attachment| self.context.attach(attachment)).collect();
                let share = Share { state, rows: self.backlog.save()?, ..Share::of(&value) };
                self.context.record(self.part, share, Some(durability));
            }
            if occasion == Some(Occasion::Finished) { sink.close().map(|()| true) } else { Ok(true) }
        })
    }
}
