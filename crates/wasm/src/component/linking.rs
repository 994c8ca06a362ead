//! Defines the resources and functions of one interface.

use wasmtime::component::{
    ComponentNamedList, Lift, Linker, LinkerInstance, Lower, Resource, ResourceTableError,
    ResourceType,
};

use super::State;

/// Any 0.2 release that a component imports is linked to this one.
const VERSION: &str = "0.2.12";

pub(super) struct Interface<'a>(LinkerInstance<'a, State>);

/// An error code for the guest, or the end of its run.
pub(super) enum Failure<Code> {
    Code(Code),
    Trap(wasmtime::Error),
}

impl<'a> Interface<'a> {
    pub(super) fn new(linker: &'a mut Linker<State>, name: &str) -> wasmtime::Result<Self> {
        linker.instance(&format!("wasi:{name}@{VERSION}")).map(Self)
    }

    pub(super) fn resource<T: Send + 'static>(&mut self, name: &str) -> wasmtime::Result<()> {
        self.0.resource(name, ResourceType::host::<T>(), |mut store, index| {
            Ok(store.data_mut().table.delete(Resource::<T>::new_own(index)).map(drop)?)
        })
    }

    /// One that has no result.
    pub(super) fn procedure<P: ComponentNamedList + Lift + 'static>(
        &mut self,
        name: &str,
        body: fn(P) -> wasmtime::Result<()>,
    ) -> wasmtime::Result<()> {
        self.0.func_wrap(name, move |_, parameters| body(parameters))
    }

    pub(super) fn function<P: ComponentNamedList + Lift + 'static, R: Lower + 'static>(
        &mut self,
        name: &str,
        body: impl Fn(&mut State, P) -> wasmtime::Result<R> + Send + Sync + 'static,
    ) -> wasmtime::Result<()> {
        self.0.func_wrap(name, move |mut store, parameters| {
            Ok((body(store.data_mut(), parameters)?,))
        })
    }

    /// One whose result is a `result`.
    pub(super) fn fallible<
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
        Code: Lower + 'static,
    >(
        &mut self,
        name: &str,
        body: impl Fn(&mut State, P) -> Result<R, Failure<Code>> + Send + Sync + 'static,
    ) -> wasmtime::Result<()> {
        self.function(name, move |state, parameters| match body(state, parameters) {
            Ok(value) => Ok(Ok(value)),
            Err(Failure::Code(code)) => Ok(Err(code)),
            Err(Failure::Trap(error)) => Err(error),
        })
    }
}

impl<Code> From<ResourceTableError> for Failure<Code> {
    fn from(error: ResourceTableError) -> Self {
        Self::Trap(error.into())
    }
}

/// Defines each function that is listed under its own name, behind `$prefix`.
macro_rules! fallible {
    ($interface:ident, $prefix:literal: $($name:ident),* $(,)?) => {
        $($interface.fallible(&format!("{}{}", $prefix, stringify!($name).replace('_', "-")), $name)?;)*
    };
}

pub(super) use fallible;
