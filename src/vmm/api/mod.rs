//! The REST API on a Unix socket.
//!
//! Each connection has a thread, which does all of a request's work itself. So a request costs no
//! hand-over, and a long call into the monitor holds up no other route.

mod counting;
mod device_routes;
mod head;
pub(crate) mod http;
mod monitor_routes;
mod response;
pub(crate) mod routes;
mod seats;
mod tenant_routes;
mod upkeep_routes;

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use hushfire_protocol::mailbox::MAX_MESSAGE_SIZE;

use self::http::Connection;
use self::monitor_routes::Body;
use self::response::{Response, Status};
use self::seats::Seat;
use crate::Instance;
use crate::monitor::tenant::Member;

/// The most bytes in a JSON body, unless the operator says otherwise.
pub const DEFAULT_JSON_LIMIT: usize = 51_200;
/// Running out of descriptors or threads must not become a busy loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// Why the API cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Something is in the socket's place.
    #[error("the API socket {0:?} exists already: remove it, or choose another with --api-sock")]
    Exists(PathBuf),
    /// The socket cannot be made.
    #[error("cannot create the API socket {0:?}: {1}")]
    Bind(PathBuf, io::Error),
    /// The thread that accepts connections cannot be made.
    #[error("cannot start the API's thread: {0}")]
    Thread(io::Error),
}

/// A socket that clients can connect to.
pub struct Server(UnixListener);

impl Server {
    /// Creates the socket. Clients wait until [`Server::spawn`].
    pub fn bind(path: &Path) -> Result<Self, Error> {
        UnixListener::bind(path).map(Self).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Error::Exists(path.to_owned()),
            _ => Error::Bind(path.to_owned(), error),
        })
    }

    /// Serves `instance` for as long as the process lives, with JSON bodies up to `json_limit`.
    pub fn spawn(self, instance: Arc<Instance>, json_limit: usize) -> Result<(), Error> {
        // Threads would share arenas, whose lock a tenant's thread could hold while it is throttled.
        // SAFETY: This sets a number in the allocator, under the allocator's own lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, libc::c_int::MAX) };
        let service = Service { instance, json_limit };
        let accept = move || {
            loop {
                if let Err(error) = self.0.accept().and_then(|(stream, _)| service.admit(stream)) {
                    log::warn!("Cannot serve a connection: {error}");
                    thread::sleep(PAUSE_AFTER_ERROR);
                }
            }
        };
        spawn(accept).map_err(Error::Thread)
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("fc_api".to_owned()).spawn(work).map(drop)
}

#[derive(Clone)]
struct Service {
    instance: Arc<Instance>,
    json_limit: usize,
}

impl Service {
    fn admit(&self, stream: UnixStream) -> io::Result<()> {
        let mut connection = Connection::new(stream);
        let Some(mut seat) = Seat::find() else {
            close(connection, None, http::Error::NoSeat);
            return Ok(());
        };
        let service = self.clone();
        spawn(move || {
            let mut member = None;
            let cause = loop {
                if let Err(cause) = service.serve(&mut connection, &mut seat, &mut member) {
                    break cause;
                }
            };
            drop(member);
            close(connection, Some(seat), cause);
        })
    }

    /// Serves one request.
    fn serve(
        &self,
        connection: &mut Connection,
        seat: &mut Seat,
        member: &mut Option<Member>,
    ) -> Result<(), http::Error> {
        let head = connection.receive_head()?;
        let preview = connection.preview(&head);
        if !seat.suit(monitor_routes::has(preview.path) || tenant_routes::is_attachment(&preview)) {
            return Err(http::Error::NoSeat);
        }
        let was_call = monitor_routes::is_call(&preview);
        let request = match monitor_routes::body(&preview) {
            Body::Json => connection.receive_body(head, self.json_limit)?,
            Body::Message => connection.receive_body(head, MAX_MESSAGE_SIZE)?,
            Body::Image => connection.store_body(head, monitor_routes::upload_limit())?,
        };

        let owed = self.instance.ending().owe_answer();
        let answer = counting::count(&request, || routes::answer(&self.instance, &request, member));
        if member.is_some() {
            seat.leave();
        }
        let sent = connection.send(&answer.unwrap_or_else(routes::Error::response));
        drop(owed);
        // The caller has its reply, and now takes time to check it.
        if was_call
            && !connection.has_more()
            && let Ok(monitor) = self.instance.monitor()
        {
            match member {
                Some(member) => member.tidy_if_idle(monitor),
                None => monitor.tidy_if_idle(),
            }
        }
        sent.map_err(|_| http::Error::Closed)
    }
}

fn close(mut connection: Connection, seat: Option<Seat>, cause: http::Error) {
    // An error here is the client's leaving, and there is nobody to tell.
    match cause {
        // A client that sees its connection end finds the seat free.
        http::Error::Closed => drop(seat),
        http::Error::NoSeat => {
            drop(seat);
            let _ = connection.send_last(&Response::http_error(Status::Unavailable, cause));
        }
        _ => {
            let refusal = Response::http_error(Status::BadRequest, cause);
            let _ = connection.send_last(&refusal).and_then(|()| connection.drain());
        }
    }
}
