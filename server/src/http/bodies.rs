//! Reads the bodies of requests, within limits on their size, their time, and the memory of all together.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{BodyDataStream, HttpBody};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use flate2::bufread::MultiGzDecoder;
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::problem::Problem;

const PATIENCE: Duration = Duration::from_secs(30);
/// How long the rest of a refused body is read for.
const LINGER: Duration = Duration::from_secs(2);
const DECOMPRESSION_STEP_BYTES: u64 = 64 << 10;

/// Clones share the memory budget.
#[derive(Clone)]
pub struct Bodies {
    limit: usize,
    /// A permit for each byte.
    room: Arc<Semaphore>,
    all: usize,
}

impl Bodies {
    /// For bodies of up to `limit` bytes, and `all` together.
    pub fn new(limit: usize, all: usize) -> Self {
        Self { limit, room: Arc::new(Semaphore::new(all)), all }
    }

    pub fn are_all_done(&self) -> bool {
        self.room.available_permits() == self.all
    }

    fn make_room(&self, bytes: usize, held: usize) -> Result<OwnedSemaphorePermit, Problem> {
        if bytes > self.limit {
            return Err(Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a body has at most {} bytes", self.limit),
            ));
        }
        let permits = Arc::clone(&self.room).try_acquire_many_owned(bytes.saturating_sub(held) as u32);
        permits
            .map_err(|_| Problem::overload("too many requests are under way; nothing of this one was taken"))
    }

    /// The body, and its share of the memory.
    pub async fn read(&self, request: Request) -> Result<(Vec<u8>, OwnedSemaphorePermit), Problem> {
        let encoding =
            request.headers().get(header::CONTENT_ENCODING).map(|it| it.as_bytes().to_ascii_lowercase());
        match encoding.as_deref() {
            None | Some(b"identity") => self.read_raw(request).await,
            Some(b"gzip" | b"x-gzip") => {
                let (compressed, room) = self.read_raw(request).await?;
                let bodies = self.clone();
                let task = tokio::task::spawn_blocking(move || (bodies.decompress(&compressed), room).0);
                task.await.map_err(|cause| Problem::unavailable("the server is stopping", &cause))?
            }
            Some(_) => {
                let problem = Problem::new(
                    StatusCode::UNSUPPORTED_MEDIA_TYPE,
                    "Content-Encoding must be gzip, or absent",
                );
                Err(refuse(request, problem).await)
            }
        }
    }

    /// The limits hold for the decompressed bytes too.
    fn decompress(&self, compressed: &[u8]) -> Result<(Vec<u8>, OwnedSemaphorePermit), Problem> {
        let (mut decoder, mut body, mut room) =
            (MultiGzDecoder::new(compressed), Vec::new(), self.make_room(0, 0)?);
        loop {
            match decoder.by_ref().take(DECOMPRESSION_STEP_BYTES).read_to_end(&mut body) {
                Ok(0) => return Ok((body, room)),
                Ok(_) => room.merge(self.make_room(body.len(), room.num_permits())?),
                Err(cause) => {
                    return Err(Problem::bad_request(format!("the body is not valid gzip: {cause}")));
                }
            }
        }
    }

    async fn read_raw(&self, request: Request) -> Result<(Vec<u8>, OwnedSemaphorePermit), Problem> {
        let announced = request.body().size_hint().lower().try_into().unwrap_or(usize::MAX);
        let mut room = match self.make_room(announced, 0) {
            Ok(room) => room,
            Err(problem) => return Err(refuse(request, problem).await),
        };
        let (mut pieces, mut body) = (request.into_body().into_data_stream(), Vec::with_capacity(announced));
        let read = timeout(PATIENCE, async {
            while let Some(piece) = pieces.next().await {
                let piece = piece.map_err(|_| Problem::bad_request("the body broke off"))?;
                room.merge(self.make_room(body.len() + piece.len(), room.num_permits())?);
                body.extend_from_slice(&piece);
            }
            Ok(())
        });
        match read.await {
            Ok(Ok(())) => Ok((body, room)),
            Ok(Err(problem)) => {
                drop((body, room));
                drain(pieces).await;
                Err(problem)
            }
            Err(_) => Err(Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("the body took more than {PATIENCE:?}"),
            )),
        }
    }
}

/// Many clients read no answer until they have sent all, and would see only a broken connection.
pub async fn refuse(request: Request, problem: Problem) -> Problem {
    if !request.headers().contains_key(header::EXPECT) {
        drain(request.into_body().into_data_stream()).await;
    }
    problem
}

async fn drain(mut pieces: BodyDataStream) {
    timeout(LINGER, async { while let Some(Ok(_)) = pieces.next().await {} }).await.ok();
}
