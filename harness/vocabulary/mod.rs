//! The words that users type and read: errnos, signals, flags, commands, numbers and calls.
//!
//! Names are read in any letter case. The error of each reader is a message for the user.

pub(crate) mod call;
pub(crate) mod flags;
pub mod number;
pub(crate) mod words;

use shmfault_engine::op::Op;

macro_rules! constants {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name)),*] };
}

/// Where two names share a number, the first is the one shown.
const ERRNOS: &[(&str, i32)] = constants! {
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT
    ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG
    ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP
    ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT EBADE EBADR EXFULL
    ENOANO EBADRQC EBADSLT EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG EREMOTE ENOLINK EADV
    ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD EREMCHG ELIBACC ELIBBAD
    ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK EDESTADDRREQ EMSGSIZE
    EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EPFNOSUPPORT EAFNOSUPPORT
    EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET ECONNABORTED ECONNRESET ENOBUFS EISCONN
    ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY
    EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE
    ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL
    EHWPOISON EWOULDBLOCK ENOTSUP EDEADLOCK
};

const SIGNALS: &[(&str, i32)] = constants! {
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
    SIGPIPE SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU
    SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS SIGIOT SIGPOLL
};

/// The kernel takes a larger return value for a result, not for an error.
const MAX_ERRNO: u64 = 4095;
const MAX_SIGNAL: u64 = 64;

/// `EEXIST`, or the number if it has no name.
pub fn errno_name(errno: i32) -> String {
    name_in(ERRNOS, errno)
}

/// `SIGBUS`, or the number if it has no name.
pub fn signal_name(signal: i32) -> String {
    name_in(SIGNALS, signal)
}

/// The errno with this name or number.
pub fn errno(word: &str) -> Result<i32, String> {
    if number::is_numeric(word) {
        return Ok(number::within(word, 1..=MAX_ERRNO)? as i32);
    }
    choose("errno", word, ERRNOS.iter().copied())
}

/// The signal with this number or name, with or without `SIG`.
pub fn signal(word: &str) -> Result<i32, String> {
    if number::is_numeric(word) {
        return Ok(number::within(word, 1..=MAX_SIGNAL)? as i32);
    }
    let has_prefix = word.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("SIG"));
    let skip = if has_prefix { 0 } else { 3 };
    choose("signal", word, SIGNALS.iter().map(|(name, signal)| (&name[skip..], *signal)))
}

/// The operation with this name, or with this libc name.
pub fn op(word: &str) -> Result<Op, String> {
    Op::from_name(word).ok_or_else(|| {
        let names = Op::ALL.iter().map(|op| op.name());
        let aliases = Op::ALL.iter().flat_map(|op| op.row().aliases).copied();
        unknown("call", word, names.chain(aliases))
    })
}

fn name_in(table: &[(&str, i32)], number: i32) -> String {
    let row = table.iter().find(|(_, value)| *value == number);
    row.map_or_else(|| number.to_string(), |(name, _)| name.to_string())
}

/// The choice that `word` names. `what` is the sort of thing chosen, for the message.
pub(crate) fn choose<'a, T>(
    what: &str,
    word: &str,
    choices: impl IntoIterator<Item = (&'a str, T)> + Clone,
) -> Result<T, String> {
    match choices.clone().into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
        Some((_, value)) => Ok(value),
        None => Err(unknown(what, word, choices.into_iter().map(|(name, _)| name))),
    }
}

/// Says that `word` is none of `names`, and gives the likely spelling, or else a short list.
pub fn unknown<'a>(what: &str, word: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 24;
    let names: Vec<&str> = names.into_iter().collect();
    let word = excerpt(word);
    let typed = word.to_lowercase();
    let likeness = |name: &str| {
        let name = excerpt(name).to_lowercase();
        // The first measure is good at slips of the finger, the second at cut and extended words.
        strsim::normalized_damerau_levenshtein(&typed, &name) + strsim::jaro_winkler(&typed, &name)
    };
    let nearest = names.iter().rev().map(|name| (likeness(name), name));
    let hint = match nearest.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, name)) if likeness >= 1.3 => format!("; did you mean `{name}`?"),
        Some(_) if names.len() <= MAX_LISTED => format!("; choose from {}", names.join(", ")),
        _ => String::new(),
    };
    format!("unknown {what} `{word}`{hint}")
}

/// As much of `word` as a message should repeat.
pub(crate) fn excerpt(word: &str) -> String {
    crate::text::cut(word, 100)
}
