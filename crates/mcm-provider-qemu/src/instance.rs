//! One VM: its folder and its process.
//!
//! Two locks cover QEMU's whole life. It inherits one on its start log, which it lets go when it has become a daemon.
//! By then it has taken the other, on its PID file, which lasts until it ends.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use mcm_provider::{Error, ErrorCode, Result, Vm};
use rustix::{
    io::Errno,
    process::{FlockType, Pid, Signal, fcntl_getlk, kill_process, kill_process_group},
};

use crate::error::{IoContext, if_present};

pub(crate) const CONSOLE: &str = "console.log";
pub(crate) const PID_FILE: &str = "qemu.pid";
pub(crate) const USER_DATA: &str = "user-data";
const START_LOG: &str = "start.log";

const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Instance {
    pub vm: Vm,
    pub folder: PathBuf,
}

/// The locked start log. The VM counts as alive for as long as this, or the QEMU that got it, holds on.
pub(crate) struct Reservation(File);

impl Instance {
    /// Makes the folder. Call it with the inventory locked, or the VM could be seen as one that has ended.
    pub fn reserve(&self) -> Result<Reservation> {
        let log = fs::create_dir(&self.folder).and_then(|()| File::create(self.folder.join(START_LOG)));
        log.and_then(|log| log.lock().map(|()| Reservation(log))).trying_to("create", &self.folder)
    }

    /// Returns when QEMU has set the VM up and left it running. After an error, call [`Self::destroy`].
    pub fn start(&self, log: Reservation, mut qemu: Command, user_data: &[u8], within: Duration) -> Result<()> {
        let (program, file) = (PathBuf::from(qemu.get_program()), self.folder.join(USER_DATA));
        fs::write(&file, user_data).trying_to("write", &file)?;
        // What the guest writes goes to TMPDIR. In a group of its own, QEMU is out of reach of our Ctrl-C.
        qemu.current_dir(&self.folder).env("TMPDIR", &self.folder).process_group(0);
        qemu.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.0);
        let mut launcher = qemu.spawn().trying_to("run", &program)?;
        drop(qemu); // and with it our hold on the lock

        let Some(status) = poll(within, || launcher.try_wait().trying_to("wait for", &program))? else {
            let killed = kill_process_group(Pid::from_child(&launcher), Signal::KILL).map_err(io::Error::from);
            killed.and_then(|()| launcher.wait()).trying_to("end", &program)?;
            return Err(Error::new(ErrorCode::DeadlineExceeded, format!("QEMU did not start within {within:?}")));
        };
        if !status.success() {
            let words = fs::read(self.folder.join(START_LOG)).unwrap_or_default();
            let words = String::from_utf8_lossy(&words).trim().replace('\n', "; ");
            return Err(Error::new(ErrorCode::Internal, format!("QEMU did not start ({status}): {words}")));
        }
        // QEMU has read it, and it holds a token.
        fs::remove_file(&file).trying_to("remove", &file)
    }

    /// False only if it cannot run again.
    pub fn is_alive(&self) -> Result<bool> {
        // In this order, so that the step from one lock to the other is not missed.
        Ok(self.is_starting()? || self.daemon()?.is_some())
    }

    /// Pulls the plug, waits until the process is gone, and removes the folder.
    pub fn destroy(&self, within: Duration) -> Result<()> {
        let ended = poll(within, || {
            self.daemon()?.map_or(Ok(()), |daemon| daemon.kill(&self.folder))?;
            Ok((!self.is_alive()?).then_some(()))
        })?;
        let stuck = || format!("the QEMU of {} did not end within {within:?}", self.folder.display());
        ended.ok_or_else(|| Error::new(ErrorCode::DeadlineExceeded, stuck()))?;
        self.forget()
    }

    /// Removes the folder of a VM that has ended.
    pub fn forget(&self) -> Result<()> {
        if_present(fs::remove_dir_all(&self.folder)).map(drop).trying_to("remove", &self.folder)
    }

    fn is_starting(&self) -> Result<bool> {
        let path = self.folder.join(START_LOG);
        match if_present(File::open(&path)).trying_to("open", &path)?.map(|log| log.try_lock_shared()) {
            None | Some(Ok(())) => Ok(false),
            Some(Err(TryLockError::WouldBlock)) => Ok(true),
            Some(Err(TryLockError::Error(error))) => Err(error).trying_to("lock", &path),
        }
    }

    /// Asks the kernel who holds the PID file. The number in that file may be another process's by now.
    fn daemon(&self) -> Result<Option<Daemon>> {
        let path = self.folder.join(PID_FILE);
        let Some(file) = if_present(File::open(&path)).trying_to("open", &path)? else { return Ok(None) };
        let lock = fcntl_getlk(file, &FlockType::WriteLock.into()).trying_to("read the lock of", &path)?;
        Ok(lock.map(|lock| lock.pid.map_or(Daemon::OutOfReach, Daemon::Process)))
    }
}

enum Daemon {
    Process(Pid),
    /// It runs in another PID namespace.
    OutOfReach,
}

impl Daemon {
    fn kill(self, folder: &Path) -> Result<()> {
        let killed = match self {
            Self::Process(pid) => match kill_process(pid, Signal::KILL) {
                Err(Errno::SRCH) => Ok(()),
                killed => killed.map_err(io::Error::from),
            },
            Self::OutOfReach => Err(io::Error::other("it runs in another PID namespace")),
        };
        killed.trying_to("end the QEMU of", folder)
    }
}

/// `None` if the time ran out.
fn poll<T>(within: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let deadline = Instant::now() + within;
    loop {
        match probe()? {
            None if Instant::now() < deadline => thread::sleep(POLL_INTERVAL),
            outcome => return Ok(outcome),
        }
    }
}
