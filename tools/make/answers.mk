# Records PyTorch's answers afresh. Run it after adding an aten op, and commit the result.
.PHONY: answers special-functions

answers: all $(VENV)/ready
	@PYTHONHASHSEED=0 $(VENV)/bin/python tools/record_answers.py --tenon $(BUILD)/tenon spec/answers/aten.txt

# Fits the polynomials of the special functions afresh, and records the values that their specs compare with.
special-functions: $(VENV)/ready
	@$(VENV)/bin/python tools/fit_special_functions.py ops/lib/special/fits.lua
	@$(VENV)/bin/python tools/record_special_values.py spec/answers/special.txt
