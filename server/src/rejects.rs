//! The rejected records that the operators' page lists.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::source::{Reason, Reject};
use tidewheel_dataflow::{EventTime, Result, Sink};

use crate::ingest::Rejected;

pub const MAX_LISTED_REJECTS: usize = 50;

/// Why a posted record was not accepted.
#[derive(Clone, Copy)]
pub enum PostReason {
    Invalid,
    Future,
    TooOld,
}

impl PostReason {
    pub const ALL: [Self; 3] = [Self::Invalid, Self::Future, Self::TooOld];

    pub fn as_str(self) -> &'static str {
        ["invalid", "future", "too_old"][self as usize]
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ListedReject {
    pub received: EventTime,
    pub reason: String,
    pub detail: String,
    /// Absent for a posted record, whose position is its index in the request.
    pub partition: Option<usize>,
    pub position: u64,
}

/// Clones share it.
#[derive(Clone, Default)]
pub struct RecentRejects {
    /// Newest first.
    listed: Arc<Mutex<VecDeque<ListedReject>>>,
    /// By [`PostReason`].
    posted_counts: Arc<[AtomicU64; 3]>,
}

impl RecentRejects {
    fn add(&self, reason: &str, detail: String, partition: Option<usize>, position: u64) {
        let mut listed = self.listed.lock();
        listed.truncate(MAX_LISTED_REJECTS - 1);
        listed.push_front(ListedReject {
            received: EventTime::now(),
            reason: reason.into(),
            detail,
            partition,
            position,
        });
    }

    /// Takes the rejects of one request.
    pub fn add_posted(&self, rejects: &[Rejected]) {
        for reject in rejects {
            self.posted_counts[reject.kind as usize].fetch_add(1, Ordering::Relaxed);
        }
        for Rejected { index, reason, kind } in rejects.iter().take(MAX_LISTED_REJECTS) {
            self.add(kind.as_str(), reason.clone(), None, *index as u64);
        }
    }

    pub fn list(&self) -> Vec<ListedReject> {
        self.listed.lock().clone().into()
    }

    /// How many posted records were rejected for each reason.
    pub fn get_posted_counts(&self) -> [(&'static str, u64); 3] {
        PostReason::ALL
            .map(|reason| (reason.as_str(), self.posted_counts[reason as usize].load(Ordering::Relaxed)))
    }
}

impl Sink<Reject> for RecentRejects {
    fn write(&mut self, reject: Reject) -> Result<()> {
        let reason = match reject.reason {
            Reason::Invalid => "invalid",
            Reason::Future => "future",
            Reason::Late => "late",
        };
        self.add(reason, reject.detail, Some(reject.partition), reject.position);
        Ok(())
    }
}
