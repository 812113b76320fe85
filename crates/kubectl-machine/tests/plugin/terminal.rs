//! A command that keeps running, on a terminal or into a pipe.

use std::{
    fs::File,
    io::Read,
    os::fd::OwnedFd,
    process::{Child, Command},
    sync::{Arc, Mutex},
    thread,
};

use rustix::{
    pty::{OpenptFlags, grantpt, ioctl_tiocgptpeer, openpt, unlockpt},
    termios::{Winsize, tcsetwinsize},
};

use crate::site::until;

/// Dropping it ends the command.
pub struct Running {
    child: Child,
    output: Arc<Mutex<Vec<u8>>>,
    reader: thread::JoinHandle<()>,
}

impl Running {
    /// On a terminal of 80 columns.
    pub fn on_terminal(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = openpt(flags).unwrap();
        grantpt(&ours).and_then(|()| unlockpt(&ours)).unwrap();
        tcsetwinsize(&ours, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let theirs = ioctl_tiocgptpeer(&ours, flags).unwrap();
        command.env("TERM", "xterm");
        Self::start(command, ours, theirs)
    }

    pub fn into_pipe(command: Command) -> Self {
        let (ours, theirs) = std::io::pipe().unwrap();
        Self::start(command, ours.into(), theirs.into())
    }

    fn start(mut command: Command, ours: OwnedFd, theirs: OwnedFd) -> Self {
        let child = command.stderr(theirs.try_clone().unwrap()).stdout(theirs).spawn().unwrap();
        let output = Arc::<Mutex<Vec<u8>>>::default();
        let (mut source, sink) = (File::from(ours), Arc::clone(&output));
        let reader = thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = source.read(&mut chunk) {
                sink.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { child, output, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap()).replace("\r\n", "\n")
    }

    /// Gives all the output so far, once it has these words.
    pub async fn prints(&self, words: &str) -> String {
        let has_words = async || if self.text().contains(words) { Ok(self.text()) } else { Err(self.text()) };
        until(&format!("it prints {words:?}"), has_words).await
    }

    /// Gives all the output, once the command has ended with this code.
    pub async fn ends_with(mut self, code: i32) -> String {
        until("it ends", async || if self.reader.is_finished() { Ok(()) } else { Err(self.text()) }).await;
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.text());
        self.text()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
