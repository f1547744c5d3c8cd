//! `SHMFAULT_LOG=debug` tells what the tool itself does, on standard error.

use std::sync::OnceLock;

pub fn is_on() -> bool {
    static IS_ON: OnceLock<bool> = OnceLock::new();
    let asked =
        || std::env::var_os("SHMFAULT_LOG").is_some_and(|it| it.eq_ignore_ascii_case("debug"));
    *IS_ON.get_or_init(asked)
}

/// It takes no lock, as a supervisor may have been forked while another thread held one.
pub fn write(module: &str, what: std::fmt::Arguments) {
    let seconds = super::clock(rustix::time::ClockId::Monotonic).as_secs_f64();
    let what = crate::text::line(what.to_string());
    let line = format!("{seconds:.6} {module}[{}]: {what}\n", std::process::id());
    let _ = rustix::io::write(std::io::stderr(), line.as_bytes());
}

macro_rules! debug {
    ($($what:tt)*) => {
        if $crate::os::log::is_on() {
            $crate::os::log::write(module_path!(), format_args!($($what)*));
        }
    };
}
pub(crate) use debug;
