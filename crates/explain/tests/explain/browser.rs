//! Headless Chromium, driven over its DevTools protocol, so that clicks and keys arrive as a user's would.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use serde_json::{Value, json};

const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];
pub const CONTROL: u8 = 2;
pub const SHIFT: u8 = 8;

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    folder: tempfile::TempDir,
    session: Value,
    calls: u64,
    /// The navigation whose page was the last to load.
    loaded: Value,
    /// The page's errors, what it wrote to the console, and what it asked the network for.
    pub faults: Vec<String>,
}

/// Runs `test` with a browser of its own, and fails if a page has a fault. Without Chromium, it is skipped aloud.
pub fn browse(test: impl FnOnce(&mut Browser) + Send + 'static) {
    if Command::new("chromium").arg("--version").output().is_err() {
        assert!(std::env::var_os("KHUMBU_REQUIRE_TOOLS").is_none(), "chromium is not on the PATH");
        // Written directly, because the test harness hides what a passing test prints.
        return std::io::stderr().write_all(b"skipped a browser test: chromium is not on the PATH\n").unwrap();
    }
    // A browser is many processes, and two would crowd out the other tests of a small machine.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    khumbu_testkit::within(240, || {
        let mut browser = Browser::start();
        test(&mut browser);
        assert_eq!(browser.faults, [""; 0]);
    });
}

impl Browser {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Chromium takes commands on descriptor 3, and answers on 4.
        let mut process = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
            .args((folder.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser =
            Self { process, replies, folder, session: Value::Null, calls: 0, loaded: Value::Null, faults: Vec::new() };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = attached["sessionId"].clone();
        for domain in ["Page", "Runtime", "Network", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Page.setLifecycleEventsEnabled", json!({"enabled": true}));
        browser
    }

    /// Reads one message, and takes note of it if it is an event.
    fn receive(&mut self) -> Value {
        let mut bytes = Vec::new();
        self.replies.read_until(0, &mut bytes).unwrap();
        assert_eq!(bytes.pop(), Some(0), "the browser has ended");
        let message: Value = serde_json::from_slice(&bytes).unwrap();
        let details = &message["params"];
        let is_local = |url: &str| url.starts_with("data:") || url.ends_with("/report.html");
        match message["method"].as_str().unwrap_or_default() {
            "Page.lifecycleEvent" if details["name"] == "load" => self.loaded = details["loaderId"].clone(),
            "Network.requestWillBeSent" if is_local(details["request"]["url"].as_str().unwrap()) => {}
            "Network.requestWillBeSent" | "Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded" => {
                self.faults.push(message.to_string());
            }
            _ => {}
        }
        message
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut command = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            command["sessionId"] = self.session.clone();
        }
        self.process.stdin.as_ref().unwrap().write_all(format!("{command}\0").as_bytes()).unwrap();
        loop {
            let message = self.receive();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].clone();
            }
        }
    }

    /// Shows a page in a window of that many pixels across.
    pub fn open(&mut self, page: &str, width: usize) {
        let path = self.folder.path().join("report.html");
        std::fs::write(&path, page).unwrap();
        let screen = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        let navigation = self.call("Page.navigate", json!({"url": format!("file://{}", path.display())}));
        while self.loaded != navigation["loaderId"] {
            self.receive();
        }
    }

    /// The value of an expression, in which `$` finds one element and `$$` all.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let helpers = "const $ = s => document.querySelector(s), $$ = s => [...document.querySelectorAll(s)];";
        let expression = format!("{{ {helpers} {expression} }}");
        let outcome = self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(outcome["exceptionDetails"].is_null(), "{expression}: {outcome}");
        outcome["result"]["value"].clone()
    }

    /// The text of every element that a selector finds, and that can be seen.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let visible =
            format!("$$({selector:?}).filter(e => e.checkVisibility()).map(e => e.innerText ?? e.textContent)");
        serde_json::from_value(self.evaluate(&visible)).unwrap()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// Scrolls to the first element that a selector finds, and returns its middle.
    pub fn middle(&mut self, selector: &str) -> [f64; 2] {
        let middle = format!(
            "const e = $({selector:?}); e.scrollIntoView({{block: 'center'}}); const box = e.getBoundingClientRect();
             [box.x + box.width / 2, box.y + box.height / 2]"
        );
        serde_json::from_value(self.evaluate(&middle)).unwrap()
    }

    fn mouse(&mut self, kind: &str, [x, y]: [f64; 2], modifiers: u8) {
        let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1, "modifiers": modifiers});
        self.call("Input.dispatchMouseEvent", event);
    }

    pub fn click(&mut self, selector: &str, modifiers: u8) {
        let point = self.middle(selector);
        self.mouse("mousePressed", point, modifiers);
        self.mouse("mouseReleased", point, modifiers);
    }

    pub fn drag(&mut self, [x, y]: [f64; 2], right: f64) {
        self.mouse("mousePressed", [x, y], 0);
        self.mouse("mouseMoved", [x + right, y], 0);
        self.mouse("mouseReleased", [x + right, y], 0);
    }

    pub fn turn_wheel(&mut self, [x, y]: [f64; 2], down: f64, modifiers: u8) {
        self.call(
            "Input.dispatchMouseEvent",
            json!({"type": "mouseWheel", "x": x, "y": y, "deltaX": 0, "deltaY": down, "modifiers": modifiers}),
        );
    }

    /// Presses keys, whose names are separated by spaces.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key}));
            self.call("Input.dispatchKeyEvent", json!({"type": "keyUp", "key": key}));
        }
    }

    /// Types over what a field holds.
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.evaluate(&format!("$({selector:?}).focus(); $({selector:?}).select()"));
        self.call("Input.insertText", json!({"text": text}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes the pipe of commands, at which Chromium ends, with all its processes.
        drop(self.process.wait());
    }
}
