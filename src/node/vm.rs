//! One boot of one provider's VM: a jailed `firecracker`, its gateway, and connections to its API.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use hushfire_client::{
    Claim, Connection, Evidence, Message, Transport, TransportError, ZYGOTE_TIMEOUT,
};
use hushfire_host::child::{self, path_of};
use hushfire_protocol::Digest;

use crate::queue::Queue;
use crate::state::if_present;
use crate::{Context, Error, Gateway, Outside, Settings, lock};

/// The longest that a call may run.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// A VMM that is silent for this long is hung: a call and a zygote's start would both have ended.
const PATIENCE: Duration = Duration::from_secs(22 * 60);
const USERS: u32 = 1 << 16;
const MAX_LOG_LINE: u64 = 4096;

const API: &str = "api.sock";
const GATEWAY: &str = "gateway.sock";
const IMAGE: &str = "monitor.bzImage";
const ZYGOTE: &str = "zygote";

/// Is told that the VMM is of no more use.
type Alarm = Arc<dyn Fn() + Send + Sync>;

/// A VMM, until this is dropped or the thread that started it ends.
pub struct Process {
    child: Child,
    jail: PathBuf,
    _gateway: Gateway,
}

/// A monitor that has booted.
pub struct Vm {
    pub claim: Claim,
    /// The hash of its report.
    pub report: Digest,
    /// Its provider's key, in hex.
    pub provider: String,
    pub callers: Queue<Connection>,
    /// How many of theirs have ended.
    pub requests: AtomicU64,
    /// Apart from the callers', so that a full queue holds up no change.
    control: Mutex<Connection>,
    root: PathBuf,
    alarm: Alarm,
}

pub fn start(context: &Context, provider: &str, alarm: Alarm) -> Result<(Process, Vm), Error> {
    let Settings { memory_mib, vcpu_count, simulate, queue, log, .. } = context.settings;
    let (mut process, root, output) = spawn(context, provider)?;
    let relay = thread::Builder::new().name("vmm-log".into()).spawn({
        let alarm = alarm.clone();
        move || (relay_log(output, log), alarm()).0
    })?;
    let directory = File::open(&root)?;
    let socket = path_of(&directory).join(API);
    let Some(mut control) = Connection::to_child(&socket, &mut process.child)? else {
        return Err(Error::Host(relay.join().unwrap_or_default()));
    };
    // All are made now. Once it has run a guest, the VMM could put any link in its socket's place.
    let callers = (0..vcpu_count).map(|_| Connection::open(&socket).and_then(as_caller));
    let callers = Queue::new(callers.collect::<io::Result<_>>()?, queue);
    control.set_patience(PATIENCE)?;
    control.boot_monitor(IMAGE.as_ref(), (memory_mib, vcpu_count), simulate)?;
    control.exchange(Message::Gateway(GATEWAY.as_ref()))?;
    let evidence = Evidence::parse(&control.exchange(Message::Attest)?)?;
    let (report, claim) = (evidence.report_hash(), Claim { memory_mib, vcpu_count, evidence });
    let (provider, requests, control) = (provider.into(), AtomicU64::new(0), control.into());
    Ok((process, Vm { claim, report, provider, callers, requests, control, root, alarm }))
}

/// A request for a monitor's route, though refused so early, frees one of the operators' few seats.
fn as_caller(mut connection: Connection) -> io::Result<Connection> {
    connection.set_patience(PATIENCE)?;
    match connection.exchange(Message::Attest) {
        Err(TransportError::Connection(error)) => Err(error),
        _ => Ok(connection),
    }
}

/// Also gives the directory that the VMM works in, and its output.
fn spawn(context: &Context, provider: &str) -> io::Result<(Process, PathBuf, io::PipeReader)> {
    static BOOTS: AtomicU32 = AtomicU32::new(0);
    let (Settings { firecracker, first_uid, .. }, base) =
        (&context.settings, context.state.jails());
    let (number, program) = (BOOTS.fetch_add(1, Relaxed), firecracker.canonicalize()?);
    let id = format!("vm-{number}");
    let jail = base.join(program.file_name().unwrap_or_default()).join(&id);
    let root = jail.join("root");
    fs::create_dir_all(&root)?;
    fs::write(root.join(IMAGE), hushfire_images::MONITOR)?;
    fs::set_permissions(root.join(IMAGE), Permissions::from_mode(0o444))?;
    let (store, private_networks) =
        (Some(context.store.clone()), context.settings.private_networks);
    let outside = Outside { store, owner: provider.into(), private_networks };
    let gateway = Gateway::listen(&File::open(&root)?, GATEWAY.as_ref(), outside)?;

    let mut command = Command::new(&program);
    if let Some(uid) = first_uid.map(|first| first + number % USERS) {
        lchown(root.join(GATEWAY), Some(uid), Some(uid))?;
        let uid = uid.to_string();
        command = Command::new(firecracker.with_file_name("jailer"));
        command.args(["--id", &id, "--uid", &uid, "--gid", &uid, "--exec-file"]).arg(&program);
        command.arg("--chroot-base-dir").arg(&base).arg("--");
    }
    let (output, writer) = io::pipe()?;
    command.args(["--api-sock", API, "--level", "Warn"]).current_dir(&root).process_group(0);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    child::tie(&mut command, Vec::new());
    Ok((Process { child: command.spawn()?, jail, _gateway: gateway }, root, output))
}

/// Logs each line until the VMM ends, and gives the last.
fn relay_log(output: io::PipeReader, log: fn(&str)) -> String {
    let (mut output, mut line, mut last) = (BufReader::new(output), Vec::new(), String::new());
    while let Ok(1..) = output.by_ref().take(MAX_LOG_LINE).read_until(b'\n', &mut line) {
        last = format!("a VMM says {:?}", String::from_utf8_lossy(&line).trim_end());
        log(&last);
        line.clear();
    }
    last
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended by itself, and the next start of the node removes a jail that stays.
        let _ = self.child.kill().and_then(|()| self.child.wait());
        let _ = fs::remove_dir_all(&self.jail);
    }
}

impl Vm {
    /// Relays a caller's message, in its turn.
    pub fn relay(&self, message: Message) -> Result<Vec<u8>, Error> {
        let answer = self.callers.with(|connection| self.exchange(connection, message))?;
        self.requests.fetch_add(1, Relaxed);
        answer
    }

    /// Sends one of the node's own.
    pub fn control(&self, message: Message) -> Result<Vec<u8>, Error> {
        self.control_then(message, Ok)
    }

    /// The same, and `then` has the answer before the next is sent.
    pub fn control_then<T>(
        &self,
        message: Message,
        then: impl FnOnce(Vec<u8>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut control = lock(&self.control);
        self.exchange(&mut control, message).and_then(then)
    }

    /// Starts the zygote in `image`, unless the monitor has it, and gives it a function.
    pub fn load(&self, image: &Path, sealed_function: &[u8]) -> Result<(), Error> {
        let (control, link) = (&mut *lock(&self.control), self.root.join(ZYGOTE));
        if_present(fs::hard_link(image, &link))?.ok_or(Error::Unknown("zygote image"))?;
        let message = Message::LoadZygote { path: ZYGOTE.as_ref(), timeout: ZYGOTE_TIMEOUT };
        let started = self.exchange(control, message);
        // The VMM has it open now.
        let unlinked = fs::remove_file(link);
        started?;
        unlinked?;
        self.exchange(control, Message::LoadFunction(sealed_function)).map(drop)
    }

    fn exchange(&self, connection: &mut Connection, message: Message) -> Result<Vec<u8>, Error> {
        connection.exchange(message).map_err(|error| {
            if !matches!(error, TransportError::Refused(_)) {
                (self.alarm)();
            }
            error.into()
        })
    }
}
