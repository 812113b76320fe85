//! Who we are to AWS. It comes from the class's Secret alone, never from the environment or the host's own role.

use std::path::PathBuf;

use mcm_provider::{Result, Secret};

use crate::error::invalid;

const KEY_ID: [&str; 2] = ["providerAccessKeyId", "accessKeyID"];
const SECRET_KEY: [&str; 2] = ["providerSecretAccessKey", "secretAccessKey"];
const TOKEN_FILE: &str = "workloadIdentityTokenFile";
const ROLE: &str = "roleARN";

#[derive(PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(Debug))]
pub enum Identity {
    Keys { id: String, secret: String },
    Federated { token_file: PathBuf, role: String },
}

impl Identity {
    pub fn of(secret: &Secret) -> Result<Self> {
        Ok(match secret.get(TOKEN_FILE) {
            Some(_) => {
                Self::Federated { token_file: text(secret, &[TOKEN_FILE])?.into(), role: text(secret, &[ROLE])? }
            }
            None => Self::Keys { id: text(secret, &KEY_ID)?, secret: text(secret, &SECRET_KEY)? },
        })
    }
}

/// The value of the first of these keys that is present.
fn text(secret: &Secret, keys: &[&str]) -> Result<String> {
    let found = keys.iter().find_map(|key| Some((key, secret.get(key)?)));
    let (key, value) = found.ok_or_else(|| invalid(format!("the Secret needs the key {}", keys.join(" or "))))?;
    match str::from_utf8(value).map(str::trim) {
        Ok(value) if !value.is_empty() && !value.contains(char::is_control) => Ok(value.into()),
        _ => Err(invalid(format!("the Secret's {key} must be one line of text"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(entries: &[(&str, &str)]) -> Result<Identity> {
        Identity::of(&entries.iter().copied().collect())
    }

    #[test]
    fn the_first_spelling_of_a_key_wins_and_is_trimmed() {
        let identity = of(&[("accessKeyID", "b"), ("providerAccessKeyId", " a\n"), ("secretAccessKey", "s\r\n")]);
        assert_eq!(identity, Ok(Identity::Keys { id: "a".into(), secret: "s".into() }));
    }

    #[test]
    fn a_token_file_wins_over_keys() {
        let identity = of(&[("accessKeyID", "a"), ("secretAccessKey", "s"), (TOKEN_FILE, "/token"), (ROLE, "arn")]);
        assert_eq!(identity, Ok(Identity::Federated { token_file: "/token".into(), role: "arn".into() }));
    }

    #[test]
    fn what_is_missing_or_malformed_is_named() {
        for (entries, want) in [
            (&[][..], "the Secret needs the key providerAccessKeyId or accessKeyID"),
            (&[("accessKeyID", "a")], "the Secret needs the key providerSecretAccessKey or secretAccessKey"),
            (&[("accessKeyID", " \n")], "the Secret's accessKeyID must be one line of text"),
            (&[("accessKeyID", "a\nb")], "the Secret's accessKeyID must be one line of text"),
            (&[(TOKEN_FILE, "/token")], "the Secret needs the key roleARN"),
        ] {
            assert_eq!(of(entries), Err(invalid(want)));
        }
    }
}
