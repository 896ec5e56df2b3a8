//! An HTTP server on the loopback, with fixed answers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use oxhttp::Server;
use oxhttp::model::{Body, Response, StatusCode};

use crate::common::free_address;

pub struct Mock {
    pub url: String,
    answers: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    pub fn start() -> Self {
        let address = free_address();
        let url = format!("http://{address}");
        let mock = Self { url, answers: Arc::default(), requests: Arc::default() };
        let (answers, requests) = (mock.answers.clone(), mock.requests.clone());
        let server = Server::new(move |request| {
            let target = request.uri().path_and_query().unwrap().to_string();
            let answer = answers.lock().unwrap().get(&target).cloned();
            requests.lock().unwrap().push(target);
            let status = if answer.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
            Response::builder().status(status).body(Body::from(answer.unwrap_or_default())).unwrap()
        });
        server.bind(address).spawn().unwrap();
        mock
    }

    pub fn answer(&self, target: &str, body: &[u8]) -> &Self {
        self.answers.lock().unwrap().insert(target.into(), body.into());
        self
    }

    /// What has been asked for since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}
