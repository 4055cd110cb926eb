import com.alibaba.fastjson2.JSONObject;
import com.alibaba.fastjson2.JSONWriter;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.utils.Bytes;

/** A Beta or Dirichlet posterior. Its state is its parameters as packed doubles, never decoded. */
final class Model {
    final String name;
    final String output;
    final boolean keyed;

    private final int keyPlace;
    private final int valuePlace;
    private final List<String> categories;
    private final Map<Object, byte[]> outcomes = new HashMap<>();

    Model(JSONObject model, EventReader reader) {
        name = model.getString("name");
        output = model.getString("output");
        keyed = model.getBooleanValue("keyed");
        keyPlace = keyed ? -1 : reader.want(model.getString("key"));
        valuePlace = reader.want(model.getString("value"));
        categories = model.getList("categories", String.class);
        for (Object value : categories == null ? List.of(true, false) : categories) {
            outcomes.put(value, new byte[] {(byte) outcomes.size()});
        }
    }

    Bytes key(Object[] event) {
        return Bytes.wrap(((String) event[keyPlace]).getBytes(StandardCharsets.UTF_8));
    }

    byte[] outcome(Object[] event) {
        return outcomes.get(event[valuePlace]);
    }

    byte[] prior() {
        ByteBuffer state = ByteBuffer.allocate(Double.BYTES * outcomes.size());
        while (state.hasRemaining()) {
            state.putDouble(1);
        }
        return state.array();
    }

    byte[] update(byte[] state, byte[] outcome) {
        ByteBuffer next = ByteBuffer.wrap(state.clone());
        int at = Double.BYTES * outcome[0];
        return next.putDouble(at, next.getDouble(at) + 1).array();
    }

    byte[] toJson(byte[] state) {
        double[] alphas = new double[outcomes.size()];
        ByteBuffer.wrap(state).asDoubleBuffer().get(alphas);
        double total = 0;
        for (double alpha : alphas) {
            total += alpha;
        }
        try (JSONWriter json = JSONWriter.ofUTF8()) {
            json.startObject();
            if (categories == null) {
                writeComponent(json, alphas[0], total);
                writeNumber(json, "beta", alphas[1]);
            } else {
                startObject(json, "categories");
                for (int i = 0; i < alphas.length; i++) {
                    startObject(json, categories.get(i));
                    writeComponent(json, alphas[i], total);
                    json.endObject();
                }
                json.endObject();
            }
            json.endObject();
            return json.getBytes();
        }
    }

    private static void writeComponent(JSONWriter json, double alpha, double total) {
        double mean = alpha / total;
        writeNumber(json, "alpha", alpha);
        writeNumber(json, "probability", mean);
        writeNumber(json, "variance", mean * (1 - mean) / (total + 1));
    }

    private static void startObject(JSONWriter json, String name) {
        json.writeName(name);
        json.writeColon();
        json.startObject();
    }

    private static void writeNumber(JSONWriter json, String name, double value) {
        json.writeName(name);
        json.writeColon();
        json.writeDouble(value);
    }
}
