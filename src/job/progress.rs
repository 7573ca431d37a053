//! The progress bar.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::Span;
use crate::connectors::files::Files;
use crate::source::Progress;

const REDRAW: Duration = Duration::from_millis(100);

/// Does `work`, with a bar on standard error if that is a terminal. With `files` it shows a share.
pub fn with_progress<R>(sources: &[Progress], files: Option<&Files>, work: impl FnOnce() -> R) -> R {
    let (bar, template) = match files.and_then(|files| files.list().iter().map(|file| file.size).sum()) {
        Some(total) => (ProgressBar::new(total), "{bar:24.cyan/blue} {percent:>3}% {wide_msg}"),
        None => (ProgressBar::no_length(), "{spinner:.cyan} {wide_msg}"),
    };
    if bar.is_hidden() {
        return work();
    }
    bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
    let (running, finished) = mpsc::channel::<()>();
    thread::scope(|threads| {
        threads.spawn(move || {
            while finished.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                let counts: Vec<_> = sources.iter().map(Progress::counts).collect();
                let clock = counts
                    .iter()
                    .filter_map(|counts| counts.clock)
                    .min()
                    .map(|clock| format!(", up to {}", clock.floor(Span::seconds(1))));
                bar.set_position(files.map_or(0, Files::bytes_read));
                bar.set_message(format!(
                    "{} records{}",
                    HumanCount(counts.iter().map(|counts| counts.read).sum()),
                    clock.unwrap_or_default()
                ));
                bar.tick();
            }
            bar.finish_and_clear();
        });
        let _running = running;
        work()
    })
}
