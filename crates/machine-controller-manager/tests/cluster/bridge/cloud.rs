//! A Go provider's sidecar, and the fake of its cloud. `bridge/internal/fake` says how a fake is steered.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    install::read,
    objects::name_of,
    world::{BINARY, World, merged, until},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Setup {
    args: Vec<String>,
    env: BTreeMap<String, String>,
    secret: BTreeMap<String, String>,
    class: Value,
    bad: Value,
    foreign: Value,
    pub moves: Vec<Value>,
    pub sold_out: Option<Value>,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Bridged {
    name: &'static str,
    pub setup: Setup,
    address: SocketAddr,
    sidecar: Option<Process>,
    fake: Process,
    answers: BufReader<ChildStdout>,
    folder: TempDir,
}

fn program(name: &str) -> PathBuf {
    Path::new(&env::var_os("BRIDGES").expect("run this with `make test-bridge`")).join(name)
}

impl Bridged {
    pub async fn start(world: &World<'_>, name: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut fake = Command::new(program(&format!("fake-{name}")));
        fake.args(["--sandbox", &world.cloud.endpoint(), "--folder"]).arg(folder.path());
        fake.arg("--kubeconfig-of-cloud").arg(world.plane.admin_kubeconfig());
        fake.env_clear().env("TMPDIR", folder.path());
        let mut fake = Process(fake.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let answers = BufReader::new(fake.0.stdout.take().unwrap());
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut this = Self { name, setup: Setup::default(), address, sidecar: None, fake, answers, folder };
        this.setup = serde_json::from_value(this.answer()).unwrap();
        this.restart_sidecar().await;
        this
    }

    /// Kills it first, if it runs.
    pub async fn restart_sidecar(&mut self) {
        self.sidecar = None;
        let sidecar = || {
            let mut command = Command::new(program(&format!("mcm-bridge-{}", self.name)));
            command.arg(format!("--address={}", self.address)).env_clear().envs(&self.setup.env);
            command
        };
        let log = fs::File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        let flags = ["--abandon-after=12s", "--settling-time=1s"];
        let process = Process(sidecar().args(flags).args(&self.setup.args).stderr(log).spawn().unwrap());
        until("the sidecar listens", async || TcpStream::connect(self.address).is_ok()).await;
        assert!(sidecar().arg("--check-health").status().unwrap().success());
        self.sidecar = Some(process);
    }

    pub fn endpoint_flag(&self) -> String {
        format!("--provider-endpoint=http://{}", self.address)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub fn tell(&mut self, command: &str) -> Value {
        writeln!(self.fake.0.stdin.as_ref().unwrap(), "{command}").unwrap();
        self.answer()
    }

    fn answer(&mut self) -> Value {
        serde_json::from_str(&self.answers.by_ref().lines().next().expect("the fake has ended").unwrap()).unwrap()
    }

    /// The Secret and the class of the cloud's example, fitted to the fake.
    pub fn example(&self, namespace: &str) -> [Value; 2] {
        let text = read(&format!("examples/{}/machine-class.yaml", self.name));
        let text = text.replace("namespace: default", &format!("namespace: {namespace}"));
        let [secret, class] = serde_saphyr::from_multiple::<Value>(&text).unwrap().try_into().unwrap();
        [
            merged(secret, json!({ "stringData": self.setup.secret })),
            merged(class, json!({ "providerSpec": self.setup.class })),
        ]
    }

    /// What `mcm-conformance` prints.
    pub async fn conformance(&self) -> String {
        let [secret, class] = self.example("default");
        let variant = |name, spec| merged(class.clone(), json!({ "metadata": { "name": name }, "providerSpec": spec }));
        let items = [&secret, &class, &variant("bad", &self.setup.bad), &variant("foreign", &self.setup.foreign)];
        let file = self.folder.path().join("classes.json");
        fs::write(&file, json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string()).unwrap();
        let mut kit = Command::new(Path::new(BINARY).with_file_name("mcm-conformance"));
        kit.args([
            &self.endpoint_flag(),
            "--class",
            name_of(&class),
            "--bad-class=bad",
            "--foreign-class=foreign",
            "--patience=40s",
            "-f",
        ]);
        // The sandbox's cloud runs on this thread.
        let output = tokio::task::spawn_blocking(move || kit.arg(file).output()).await.unwrap().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }
}

impl Drop for Bridged {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let tail = Vec::from_iter(log.lines().rev().take(30)).into_iter().rev();
            println!("--- log of the sidecar ---\n{}", Vec::from_iter(tail).join("\n"));
        }
    }
}
