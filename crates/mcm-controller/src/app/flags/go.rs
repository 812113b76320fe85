//! Go's spellings of flags and their values.

use std::{ffi::OsString, time::Duration};

use clap::{Arg, ArgAction, builder::ValueParser};
use mcm_api::GoDuration;

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    GoDuration::from(text).get().map_err(|error| error.to_string())
}

pub(super) fn period(text: &str) -> Result<Duration, String> {
    duration(text)
        .and_then(|length| if length.is_zero() { Err("it must be longer than 0s".into()) } else { Ok(length) })
}

pub(super) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ if mcm_core::text::is_true(Some(text)) => Ok(true),
        _ => Err("it must be true or false"),
    }
}

/// Makes a switch take `--flag` and `--flag=false`, but not `--flag false`.
pub(super) fn switch(flag: Arg) -> Arg {
    let flag = flag.action(ArgAction::Set).required(false).num_args(0..=1).require_equals(true);
    flag.default_missing_value("true").value_name("BOOL").value_parser(ValueParser::new(boolean))
}

/// Go's flag package takes `_` for `-` in a name.
pub(super) fn normalized(argument: OsString) -> OsString {
    match argument.to_str().filter(|text| text.starts_with("--")) {
        Some(text) => {
            let (name, value) = text.split_at(text.find('=').unwrap_or(text.len()));
            (name.replace('_', "-") + value).into()
        }
        None => argument,
    }
}
