# Records PyTorch's answers afresh. Run it after adding an aten op, and commit the result.
.PHONY: answers

answers: all $(VENV)/ready
	@PYTHONHASHSEED=0 $(VENV)/bin/python tools/record_answers.py --tenon $(BUILD)/tenon spec/answers/aten.txt
