//! One boot of a VM: a jailed `firecracker`, and the way to its API.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use hushfire_client::remote::name_of;
use hushfire_client::{Claim, Connection, Evidence, Message, Transport};
use hushfire_host::child::{self, path_of};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};

use crate::{Context, Error, Gateway, Outside, Settings};

/// A VMM that is silent for this long is hung: a call and a zygote's start would both have ended.
const PATIENCE: Duration = Duration::from_secs(22 * 60);
const USERS: u32 = 1 << 16;
const MAX_LOG_LINE: u64 = 4096;

const API: &str = "api.sock";
const IMAGE: &str = "monitor.bzImage";

/// Is told that the VMM is of no more use.
pub type Alarm = Arc<dyn Fn() + Send + Sync>;

/// A VMM, until this is dropped or the thread that started it ends.
pub struct Process {
    child: Child,
    jail: PathBuf,
}

/// A VMM whose monitor has booted.
pub struct Vmm {
    pub pid: u32,
    pub claim: Claim,
    /// The claim, as each reply to a sessionless call carries it.
    pub name: String,
    /// The directory that it works in.
    pub root: PathBuf,
    uid: Option<u32>,
    /// Once it has run a guest, the VMM could put any link in its socket's place.
    socket: File,
}

/// Also gives a connection to it. One that `has_tenants` needs descriptors for all of them.
pub fn start(
    context: &Context,
    has_tenants: bool,
    alarm: Alarm,
) -> Result<(Process, Vmm, Connection), Error> {
    let Settings { memory_mib, vcpu_count, simulate, log, .. } = context.settings;
    let (mut process, uid, output) = spawn(context, has_tenants)?;
    let relay = move || (relay_log(output, log), alarm()).0;
    let relay = thread::Builder::new().name("vmm-log".into()).spawn(relay)?;
    let (pid, root) = (process.child.id(), process.jail.join("root"));
    let directory = File::open(&root)?;
    let socket = path_of(&directory).join(API);
    let Some(mut control) = Connection::to_child(&socket, &mut process.child)? else {
        return Err(Error::Host(relay.join().unwrap_or_default()));
    };
    let socket = rustix::fs::open(&socket, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let socket = socket.map_err(io::Error::from)?.into();
    control.set_patience(PATIENCE)?;
    control.boot_monitor(IMAGE.as_ref(), (memory_mib, vcpu_count), simulate)?;
    let evidence = Evidence::parse(&control.exchange(Message::Attest)?)?;
    let claim = Claim { memory_mib, vcpu_count, evidence };
    Ok((process, Vmm { pid, name: name_of(&claim), claim, root, uid, socket }, control))
}

impl Vmm {
    pub fn connect(&self) -> io::Result<Connection> {
        let connection = Connection::open(&path_of(&self.socket))?;
        connection.set_patience(PATIENCE).map(|()| connection)
    }

    /// Has a new gateway run the errands of `provider`, whose `connection` that is.
    pub fn open_gateway(
        &self,
        context: &Context,
        provider: &str,
        connection: &mut Connection,
    ) -> Result<Gateway, Error> {
        let (store, private_networks) =
            (Some(context.store.clone()), context.settings.private_networks);
        let outside = Outside { store, owner: provider.into(), private_networks };
        // It is made outside the VMM's reach, which could otherwise swap it before it changes owner.
        let (jail, name) = (self.root.join(".."), PathBuf::from(format!("{provider}.sock")));
        let gateway = Gateway::listen(&File::open(&jail)?, &name, outside)?;
        lchown(jail.join(&name), self.uid, self.uid)?;
        fs::rename(jail.join(&name), self.root.join(&name))?;
        connection.exchange(Message::Gateway(&name))?;
        Ok(gateway)
    }
}

/// Also gives the VMM's user, if it is jailed, and its output.
fn spawn(
    context: &Context,
    has_tenants: bool,
) -> io::Result<(Process, Option<u32>, io::PipeReader)> {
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

    let (mut command, uid) = (Command::new(&program), first_uid.map(|it| it + number % USERS));
    if let Some(uid) = uid.map(|uid| uid.to_string()) {
        command = Command::new(firecracker.with_file_name("jailer"));
        command.args(["--id", &id, "--uid", &uid, "--gid", &uid, "--exec-file"]).arg(&program);
        if let Some(files) = getrlimit(Resource::Nofile).current.filter(|_| has_tenants) {
            command.args(["--resource-limit", &format!("no-file={files}")]);
        }
        command.arg("--chroot-base-dir").arg(&base).arg("--");
    }
    let (output, writer) = io::pipe()?;
    command.args(["--api-sock", API, "--level", "Warn"]).current_dir(&root).process_group(0);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    child::tie(&mut command, Vec::new());
    Ok((Process { child: command.spawn()?, jail }, uid, output))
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

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended by itself, and the next start of the node removes a jail that stays.
        let _ = self.child.kill().and_then(|()| self.child.wait());
        let _ = fs::remove_dir_all(&self.jail);
    }
}
