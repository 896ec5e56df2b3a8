//! The host's Unix sockets. None of these calls ever waits.
//!
//! A program on the host connects to the device's socket and writes `CONNECT <port>\n`. A guest
//! that connects to a port reaches the socket `<path>_<port>`.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};

const MAX_GREETING_SIZE: usize = 32;

/// The device's socket, which is removed if the VM never starts.
pub struct Listener {
    pub socket: Socket,
    path: PathBuf,
}

impl Listener {
    pub fn bind(path: &Path) -> io::Result<Self> {
        let socket = new_socket()?;
        socket.bind(&SockAddr::unix(path)?)?;
        let listener = Self { socket, path: path.to_owned() };
        listener.socket.listen(libc::SOMAXCONN).map(|()| listener)
    }

    pub fn accept(&self) -> io::Result<Socket> {
        self.socket.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC).map(|(socket, _)| socket)
    }

    /// Connects to the host's `port`. A listener whose backlog is full gives an error.
    pub fn dial(&self, port: u32) -> io::Result<Socket> {
        let mut path = self.path.clone().into_os_string();
        path.push(format!("_{port}"));
        let socket = new_socket()?;
        socket.connect(&SockAddr::unix(path)?).map(|()| socket)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // If it is gone already, so much the better.
        let _ = std::fs::remove_file(&self.path);
    }
}

fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)
}

/// A program that has connected, and has yet to name the guest's port.
pub struct Caller {
    pub socket: Socket,
    greeting: Vec<u8>,
}

impl Caller {
    pub fn new(socket: Socket) -> Self {
        Self { socket, greeting: Vec::new() }
    }

    /// Reads on, and gives the port. `WouldBlock` means that more may come.
    pub fn port(&mut self) -> io::Result<u32> {
        // A byte at a time, because what follows the line is for the guest.
        while self.greeting.last() != Some(&b'\n') {
            if self.greeting.len() == MAX_GREETING_SIZE {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let mut byte = [0];
            self.socket.read_exact(&mut byte)?;
            self.greeting.extend(byte);
        }
        let line = String::from_utf8_lossy(&self.greeting);
        let port = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [word, port] if word.eq_ignore_ascii_case("connect") => port.parse().ok(),
            _ => None,
        };
        port.ok_or(io::ErrorKind::InvalidData.into())
    }
}
