// Reads {name: schema} from standard input, and prints {name: error} for those that Ajv's strict mode refuses.
import { json } from "node:stream/consumers";
import Ajv from "ajv";
import Ajv2020 from "ajv/dist/2020.js";

const options = { strict: true, code: { optimize: false } };
const validators = { "draft 7": new Ajv(options), "draft 2020-12": new Ajv2020(options) };
const errors = {};
for (const [name, schema] of Object.entries(await json(process.stdin))) {
  for (const [draft, ajv] of Object.entries(validators)) {
    try {
      ajv.compile(schema);
    } catch (error) {
      errors[name] = `${draft}: ${error.message}`;
    }
  }
}
console.log(JSON.stringify(errors));
