//! The service's pipeline.

#[cfg(feature = "stores")]
use std::sync::Arc;

use tidewheel_connectors::by_schema;
use tidewheel_connectors::log::Log;
use tidewheel_dataflow::Pipeline;
use tidewheel_dataflow::source::Reject;
use tidewheel_leaderboard::archive::Sessions;
use tidewheel_leaderboard::{Leaderboard, Repairs, ViewSchema, Views};

use crate::archives::Archives;
use crate::backfill::{self, starting_at};
use crate::history::{self, HistorySink};
use crate::{Input, Options, Service};

impl Service {
    /// How records are read, but for archiving.
    pub(crate) fn schema(&self) -> ViewSchema {
        let schema = ViewSchema::live(&self.options.settings).with_scope_limits(&self.options.scope_limits);
        #[cfg(feature = "stores")]
        let schema = self.options.stores.fit(schema);
        schema
    }

    fn read<'a>(&'a self, pipeline: &Pipeline) -> Views<'a> {
        let (Options { settings, idle, input, .. }, is_archived) = (&self.options, self.archives.is_some());
        let schema = |if_masked, is_history| {
            let sessions = if self.options.masked_column().is_some() { if_masked } else { Sessions::Plain };
            self.archives
                .iter()
                .fold(self.schema(), |schema, it| schema.archiving(&it.secret, sessions, is_history))
        };
        // A store that cannot be read fails the run in a moment.
        let is_unread = || self.store.newest().ok().flatten().as_ref().is_none_or(backfill::is_unread);
        let backfill = self.backfill.as_ref().filter(|_| is_unread());
        let starts =
            backfill.map(|it| &it.starts).or(self.rebuild_bookmarks.as_ref().filter(|_| is_unread()));
        let (layout, starts) =
            (by_schema(schema(Sessions::Masked, false)), starts.cloned().unwrap_or_default());
        let mut views = match (input, self.ingest.log()) {
            (Input::Log(..), Some(log)) => {
                Views::read(pipeline, starting_at(log.source(layout, *idle), starts), settings, is_archived)
            }
            (Input::Log(..), None) => {
                Views::read(pipeline, Log::elsewhere(layout, *idle), settings, is_archived)
            }
            #[cfg(feature = "kafka")]
            (Input::Topic(kafka, topic, start, encoding), _) => {
                let source = kafka.source(topic, layout).starting(*start).idle_after(idle.duration());
                let source =
                    encoding.iter().cloned().fold(source, |source, encoding| source.encoded(encoding));
                Views::read(pipeline, starting_at(source, starts), settings, is_archived)
            }
        };
        if let Some(backfill) = backfill {
            let source = backfill.source(schema(Sessions::ToMask, true), self.started_at);
            views.join(backfill::SOURCE, Views::read(pipeline, source, settings, is_archived));
        }
        views.with_scope_admission(self.scopes.clone())
    }

    /// Adds the leaderboard, from its input to all that publishes it.
    pub fn build(&self, pipeline: &Pipeline) {
        let (options, mut views, repairs) = (&self.options, self.read(pipeline), Repairs::default());
        let archived = views.archived.take();
        let (board, counts) = views.count(options.algorithm, archived.as_ref().and(Some(&repairs)));
        #[cfg(feature = "stores")]
        {
            let (store, history) = (self.store.clone(), Arc::clone(&self.history));
            let committed =
                move || history::Shelf::of(&history, &store, store.newest()?.as_ref())?.newest_boards();
            let course = tidewheel_leaderboard::stores::Course::Live(Arc::new(committed));
            options.stores.publish(&board, &counts, &options.settings, &course);
        }
        let write = |(archives, archived): (&Archives, _)| {
            archives.write((archived, counts), repairs, (options, &self.store))
        };
        *self.run.lock() = self.archives.as_ref().zip(archived).map(write);
        let Leaderboard { revisions, rejects, counters } = board;
        let previous = std::mem::replace(&mut *self.counters.lock(), counters);
        if !previous.source.partitions().is_empty() {
            *self.previous_counters.lock() = previous;
        }
        #[cfg(feature = "kafka")]
        options.topics.iter().for_each(|topics| topics.publish(&revisions, &rejects, &options.settings));
        revisions.operator(history::OPERATOR, |revisions| revisions.write(HistorySink::new(&self.history)));
        // The record itself may hold a session id.
        rejects.operator("recent rejects", |rejects| {
            rejects.map(|reject| Reject { record: String::new(), ..reject }).write(self.rejects.clone());
        });
    }
}
