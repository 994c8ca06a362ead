CLOISTER ?= cloister

.PHONY: pin rehearse

pin: average.wasm
	$(CLOISTER) policy pin average average.wasm

rehearse: pin
	$(CLOISTER) rehearse
