//! Which credentials sign a request.

use mcm_provider::{ErrorCode, Provider};
use tempfile::NamedTempFile;

use super::*;
use crate::script::{ASSUME_ROLE, Script};

const ROLE: &str = "arn:aws:iam::123456789012:role/machines";

fn federated() -> (ClassRequest, NamedTempFile) {
    let (mut request, file) = (whole_class(), NamedTempFile::new().unwrap());
    std::fs::write(&file, "first-token\n").unwrap();
    request.secret.insert("workloadIdentityTokenFile", file.path().to_str().unwrap().as_bytes());
    request.secret.insert("roleARN", ROLE.as_bytes());
    (request, file)
}

#[tokio::test]
async fn rotated_keys_are_used_at_once() {
    let script = Script::start([described(&[]).forever()]).await;
    let (provider, mut request) = (script.provider(), whole_class());
    provider.list_machines(&request).await.unwrap();
    request.secret.insert("accessKeyID", &b"AKIAROTATED"[..]);
    provider.list_machines(&request).await.unwrap();
    assert_eq!([script.request(0).signed_for()[0], script.request(1).signed_for()[0]], ["AKIAEXAMPLE", "AKIAROTATED"]);
}

#[tokio::test]
async fn a_role_is_assumed_with_the_files_present_token_and_then_reused() {
    let keys = "<AccessKeyId>ASIAROLE</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
        <SessionToken>session</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>";
    let granted = Step::ok(ASSUME_ROLE, &element("AssumeRoleWithWebIdentityResult", element("Credentials", keys)));
    let expired = Step::error(ASSUME_ROLE, 400, "ExpiredTokenException");
    let script = Script::start([expired, granted, described(&[]), described(&[])]).await;
    let (provider, (request, file)) = (script.provider(), federated());

    let error = provider.list_machines(&request).await.unwrap_err();
    assert_eq!(error.to_string(), "Unauthenticated: AssumeRoleWithWebIdentity: ExpiredTokenException: as scripted");
    std::fs::write(&file, "second-token").unwrap();
    let (one, other) = tokio::join!(provider.list_machines(&request), provider.list_machines(&request));
    assert!(one.is_ok() && other.is_ok(), "{one:?} {other:?}");

    assert_eq!([0, 1].map(|index| script.request(index).under("WebIdentityToken")), ["=first-token", "=second-token"]);
    assert_eq!(script.request(1).form["RoleArn"], ROLE);
    assert_eq!(script.request(3).signed_for()[0], "ASIAROLE");
    assert_eq!(script.request(3).headers["x-amz-security-token"], "session");
}

#[tokio::test]
async fn a_missing_token_file_is_an_error_and_no_reason_to_use_the_keys() {
    let (request, file) = federated();
    drop(file);
    let error = Script::start([]).await.provider().list_machines(&request).await.unwrap_err();
    assert!(*error.code() == ErrorCode::InvalidArgument && error.message().contains("TokenFile"), "{error}");
}
