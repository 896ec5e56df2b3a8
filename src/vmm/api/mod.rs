//! The REST API on a Unix socket.
//!
//! Each connection has a thread, which does all of a request's work itself. So a request costs no
//! hand-over, and a long call into the monitor holds up no other route.

mod http;
mod monitor_routes;
mod response;
mod routes;

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use self::http::Connection;
use self::response::{Response, Status};
use crate::Instance;

const MAX_CONNECTIONS: usize = 10;
/// How long to wait for threads whose clients have just left, before turning a new one away.
const SETTLE: Duration = Duration::from_millis(50);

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

    /// Serves `instance` for as long as the process lives.
    pub fn spawn(self, instance: Arc<Instance>) -> Result<(), Error> {
        spawn(move || self.accept(&instance)).map(drop).map_err(Error::Thread)
    }

    fn accept(self, instance: &Arc<Instance>) {
        let mut threads = Vec::new();
        loop {
            let admitted =
                self.0.accept().and_then(|(stream, _)| admit(stream, &mut threads, instance));
            if let Err(error) = admitted {
                log::warn!("Cannot serve a connection: {error}");
                // Running out of descriptors or threads must not become a busy loop.
                thread::sleep(SETTLE);
            }
        }
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name("fc_api".to_owned()).spawn(work)
}

fn admit(
    stream: UnixStream,
    threads: &mut Vec<JoinHandle<()>>,
    instance: &Arc<Instance>,
) -> io::Result<()> {
    let mut is_full = || {
        threads.retain(|thread| !thread.is_finished());
        threads.len() >= MAX_CONNECTIONS
    };
    if is_full() {
        thread::sleep(SETTLE);
        if is_full() {
            let refusal = Response::http_error(Status::Unavailable, "Too many open connections");
            return Connection::new(stream).send_last(&refusal);
        }
    }
    let instance = Arc::clone(instance);
    // An error here is the client's leaving, and there is nobody to tell.
    threads.push(spawn(move || drop(converse(Connection::new(stream), &instance)))?);
    Ok(())
}

fn converse(mut connection: Connection, instance: &Instance) -> io::Result<()> {
    loop {
        let request = match connection.receive(routes::body_limit) {
            Ok(request) => request,
            Err(http::Error::Closed) => return Ok(()),
            Err(error) => {
                connection.send_last(&Response::http_error(Status::BadRequest, error))?;
                return connection.drain();
            }
        };
        let was_call = monitor_routes::is_call(&request);
        let owed = instance.ending().owe_answer();
        let response = routes::answer(instance, &request).unwrap_or_else(Response::fault);
        let sent = connection.send(&response);
        drop(owed);
        // The caller has its reply, and now takes time to check it.
        if was_call
            && !connection.has_more()
            && let Ok(monitor) = instance.monitor()
        {
            monitor.tidy_if_idle();
        }
        sent?;
    }
}
