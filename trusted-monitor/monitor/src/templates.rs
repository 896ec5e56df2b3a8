//! Functions in a snapshot or a migration, with the zygotes under them. Each is sent once.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use hushfire_protocol::maintenance::Turn;
use hushfire_protocol::trust::{Origin, Record, SignedDeployment, Target};
use hushfire_protocol::zygote::Index;

use crate::frames::{Reader, Writer};
use crate::function::{Body, Code, Function};
use crate::image::Image;
use crate::refusal::Refusal;
use crate::trustlet::Template;
use crate::{Machine, mailbox};

/// What has been written. It keeps each alive, so that no other takes its address.
#[derive(Default)]
pub struct Sent {
    zygotes: Vec<Arc<Template>>,
    /// By address and by whether it was loaded then: its number.
    functions: BTreeMap<(*const Function, bool), (usize, Arc<Function>)>,
}

impl Sent {
    /// Writes `function`, unless that has been done since it was loaded. Gives its number.
    pub fn function(
        &mut self,
        function: &Arc<Function>,
        out: &mut Writer<impl Machine>,
    ) -> Result<usize, Refusal> {
        let code = function.code();
        let (address, is_loaded) = (Arc::as_ptr(function), code.is_none());
        if let Some(&(number, _)) = self.functions.get(&(address, is_loaded)) {
            return Ok(number);
        }
        let zygote = self.zygote(&function.zygote, out)?;
        let snapshot = function.origin.and_then(|origin| origin.snapshot);
        out.record(&Record::Function { target: function.target, zygote, is_loaded, snapshot })?;
        match code {
            Some(code) => out.list(&code.files)?,
            None => function.template().write(&function.zygote, out)?,
        }
        let number = self.functions.len();
        self.functions.insert((address, is_loaded), (number, function.clone()));
        Ok(number)
    }

    fn zygote(
        &mut self,
        zygote: &Arc<Template>,
        out: &mut Writer<impl Machine>,
    ) -> Result<usize, Refusal> {
        if let Some(number) = self.zygotes.iter().position(|it| Arc::ptr_eq(it, zygote)) {
            return Ok(number);
        }
        let image = zygote.image();
        mailbox::turn(out.machine, Turn::Image, &image.digest())?;
        out.record(&Record::Zygote)?;
        out.list(&image.index()?)?;
        zygote.write(&Template::blank(out.machine, image.clone())?, out)?;
        self.zygotes.push(zygote.clone());
        Ok(self.zygotes.len() - 1)
    }
}

/// What has been read. A broker could have forged it, so its zygotes serve these functions alone.
#[derive(Default)]
pub struct Received {
    zygotes: Vec<Arc<Template>>,
    pub functions: Vec<Arc<Function>>,
}

impl Received {
    /// Reads what follows a [`Record::Zygote`].
    pub fn zygote(&mut self, input: &mut Reader<impl Machine>) -> Result<(), Refusal> {
        let image = Image::new(&Index::parse(&input.list()?)?)?;
        self.zygotes.push(Template::blank(input.machine, image.into())?.read_next(input)?.into());
        Ok(())
    }

    /// Reads what follows a [`Record::Function`], as a function of `deployment`.
    pub fn function(
        &mut self,
        (target, zygote, is_loaded): (Target, usize, bool),
        (deployment, origin): (&SignedDeployment, Origin),
        input: &mut Reader<impl Machine>,
    ) -> Result<(), Refusal> {
        let zygote = self.zygotes.get(zygote).filter(|it| it.image().digest() == target.zygote);
        let zygote = zygote.ok_or(Refusal::State)?.clone();
        let body = if is_loaded {
            Body::Template(zygote.read_next(input)?.into())
        } else {
            let unix_nanos = deployment.policy().issued_unix_nanos;
            Body::Code(Code { files: input.list()?, unix_nanos })
        };
        let target = Target { deployment: *deployment.hash(), ..target };
        self.functions.push(Function::new(target, zygote, body, Some(origin)).into());
        Ok(())
    }
}
