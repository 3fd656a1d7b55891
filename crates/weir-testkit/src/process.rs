//! A child process that cannot outlive its owner.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// A child, killed with its own children when this is dropped.
///
/// If this process dies without dropping it, a watchdog sees its pipe close and
/// does the killing.
#[derive(Debug)]
pub struct Process {
    child: Child,
    watchdog: Child,
    reaped: bool,
}

impl Process {
    /// Starts `command` in a process group of its own.
    pub fn spawn(command: &mut Command) -> std::io::Result<Self> {
        let mut child = command.stdin(Stdio::null()).process_group(0).spawn()?;
        let watchdog = Command::new("sh")
            .args(["-c", r#"read _; kill -s KILL -- "-$0""#, &child.id().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .inspect_err(|_| drop(child.kill()))?;
        Ok(Self { child, watchdog, reaped: false })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("the child is ours");
        self.reaped |= status.is_some();
        status
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the child is running");
    }

    /// Stops it with its sockets open.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// Lets it run again.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Sends `SIGHUP`.
    pub fn hang_up(&self) {
        self.signal(Signal::HUP);
    }

    /// Sends `SIGTERM`.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The watchdog goes first, so that it cannot act on an id that has been reused.
        let _ = self.watchdog.kill();
        if !self.reaped {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let _ = (self.watchdog.wait(), self.child.wait());
    }
}
