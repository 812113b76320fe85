//! A child process that cannot outlive this one.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{self as os, Pid};

use crate::error::IoContext;
use crate::scratch::Scratch;
use crate::{Error, Result, random_id, wait_for};

/// Leaves a watchdog behind, then becomes the program, so that the process ID and the exit status are the program's.
///
/// Standard input is a pipe whose other end only we hold. The kernel closes that end however we die, and the watchdog
/// then kills the whole process group. It ignores SIGHUP, which the group gets if the program is stopped at that time.
/// Standard output arrives as the claim on the scratch folder, and stays open in the program as descriptor 4.
const SUPERVISOR: &str = r#"
    stdout=$1; shift
    exec 3<&0
    (trap '' HUP; read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 &
    exec "$@" 3<&- 4>&1 </dev/null >"$stdout"
"#;

/// All of the sandbox is on loopback, where a proxy only gets in the way.
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];

const LOG_TAIL_LINES: usize = 40;

/// A signal to send to a process.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Signal {
    /// SIGTERM: asks it to shut down.
    Term,
    /// SIGKILL: ends it like a crash.
    Kill,
    /// SIGSTOP: freezes it.
    Stop,
    /// SIGCONT: thaws it.
    Cont,
}

impl From<Signal> for os::Signal {
    fn from(signal: Signal) -> Self {
        match signal {
            Signal::Term => Self::TERM,
            Signal::Kill => Self::KILL,
            Signal::Stop => Self::STOP,
            Signal::Cont => Self::CONT,
        }
    }
}

/// A running program with its output in files. Dropping it kills the program.
#[derive(Debug)]
pub(crate) struct Process {
    name: String,
    child: Mutex<Child>,
    stdout: PathBuf,
    stderr: PathBuf,
    scratch: Arc<Scratch>,
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

impl Process {
    pub(crate) fn spawn(
        scratch: &Arc<Scratch>,
        program: &Path,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
        env: &[(&OsStr, &OsStr)],
    ) -> Result<Self> {
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let stem = format!("{name}-{}", random_id(8));
        let (stdout, stderr) = (scratch.path(&format!("{stem}.out")), scratch.path(&format!("{stem}.log")));

        let args: Vec<_> = args.into_iter().map(|arg| arg.as_ref().to_owned()).collect();
        let spawn = || -> io::Result<Child> {
            fs::metadata(program)?; // `sh` would start, and only then complain
            let mut command = Command::new("sh");
            command.args(["-c", SUPERVISOR, "supervisor"]).arg(&stdout).arg(program).args(&args);
            for variable in PROXY_VARIABLES {
                command.env_remove(variable);
            }
            command.envs(env.iter().copied()).process_group(0);
            command.stdin(Stdio::piped()).stdout(scratch.claim()?).stderr(File::create(&stderr)?).spawn()
        };
        let child = spawn().trying_to(format_args!("start {}", program.display()))?;
        let (scratch, program) = (Arc::clone(scratch), program.to_owned());
        let env = env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Self { name, child: Mutex::new(child), stdout, stderr, scratch, program, args, env })
    }

    /// Ends it with this signal, and starts it again as it was started.
    pub(crate) async fn restart(&mut self, signal: Signal, within: Duration) -> Result<()> {
        self.signal(signal)?;
        self.wait(within).await?;
        self.start_again()
    }

    /// Starts it as it was started, once it has ended.
    pub(crate) fn start_again(&mut self) -> Result<()> {
        let env: Vec<(&OsStr, &OsStr)> = self.env.iter().map(|(name, value)| (name.as_ref(), value.as_ref())).collect();
        *self = Self::spawn(&self.scratch, &self.program, &self.args, &env)?;
        Ok(())
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        self.ensure_running()?;
        let pid = Pid::from_child(&self.child.lock());
        os::kill_process(pid, signal.into()).trying_to(format_args!("signal {}", self.name))
    }

    pub(crate) fn exit_status(&self) -> Result<Option<ExitStatus>> {
        self.child.lock().try_wait().trying_to(format_args!("check on {}", self.name))
    }

    pub(crate) fn ensure_running(&self) -> Result<()> {
        self.exit_status()?.map_or(Ok(()), |status| Err(self.exited(status)))
    }

    pub(crate) async fn wait(&self, within: Duration) -> Result<ExitStatus> {
        wait_for(format!("{} exits", self.name), within, async || self.exit_status().transpose()).await?
    }

    /// Waits for a successful exit, and returns the standard output.
    pub(crate) async fn output(self, within: Duration) -> Result<String> {
        let status = self.wait(within).await?;
        if status.success() { Ok(read(&self.stdout)) } else { Err(self.exited(status)) }
    }

    pub(crate) fn stderr_path(&self) -> &Path {
        &self.stderr
    }

    /// Standard output, then standard error.
    pub(crate) fn log(&self) -> String {
        read(&self.stdout) + &read(&self.stderr)
    }

    pub(crate) fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
    }

    fn exited(&self, status: ExitStatus) -> Error {
        Error::Exited { name: self.name.clone(), status, log_tail: self.log_tail() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        // This also closes the pipe, upon which the watchdog ends whatever the program started.
        let _ = child.wait();
    }
}

/// A file that does not exist yet has no output in it.
fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    fn shell(script: &str) -> Process {
        Process::spawn(&Scratch::new().unwrap(), Path::new("/bin/sh"), ["-c", script], &[]).unwrap()
    }

    #[tokio::test]
    async fn output_is_the_standard_output_alone() {
        assert_eq!(shell("echo result; echo noise >&2").output(PATIENCE).await.unwrap(), "result\n");
    }

    #[tokio::test]
    async fn a_failure_carries_the_exit_code_and_the_last_words() {
        let error = shell("echo no such flag >&2; exit 3").output(PATIENCE).await.unwrap_err();
        assert_eq!(error.to_string(), "sh ended (exit status: 3); its last words:\nno such flag");
    }

    #[tokio::test]
    async fn a_signal_reaches_the_program_itself() {
        let process = shell("exec sleep 600");
        process.signal(Signal::Term).unwrap();
        assert_eq!(process.wait(PATIENCE).await.unwrap().signal(), Some(os::Signal::TERM.as_raw()));
    }

    #[tokio::test]
    async fn the_program_ends_when_our_end_of_the_pipe_closes_even_if_it_is_stopped() {
        let process = shell("echo up; exec sleep 600");
        wait_for("it runs", PATIENCE, async || process.log() == "up\n").await.unwrap();
        process.signal(Signal::Stop).unwrap();

        drop(process.child.lock().stdin.take());
        assert_eq!(process.wait(PATIENCE).await.unwrap().signal(), Some(os::Signal::KILL.as_raw()));
    }

    #[tokio::test]
    async fn dropping_ends_grandchildren_and_removes_the_folder() {
        let process = shell("sleep 600 & echo up; wait");
        wait_for("it runs", PATIENCE, async || process.log() == "up\n").await.unwrap();
        let folder = process.stderr_path().parent().unwrap().to_owned();

        drop(process);
        assert!(!folder.exists(), "the grandchild holds a claim, so the folder goes only after it");
    }
}
